"""What the paper's algorithm gives on the Vowel data."""

CORRECT = 804
ALARMS = [
    *(5, 10, 71, 76, 136, 141, 203, 208, 269, 274, 336, 401, 408),
    *(467, 532, 537, 600, 634, 665, 670, 731, 736, 801, 866, 929, 934),
]
