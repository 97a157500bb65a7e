"""Generate ten days of card payments, each followed 20 minutes later by its review.

Each payment has the score of the team's own fraud model. On the last day, the app starts to send
amounts in cents.

With no argument, print the events as JSON Lines. With the names of two topics, send the payments
to the first and the reviews to the second, without message keys.
"""

import json
import math
import os
import random
import sys
from collections import deque
from datetime import UTC, datetime, timedelta

from confluent_kafka import Producer

START = datetime(2025, 3, 1, tzinfo=UTC)
MINUTES, FAULT_MINUTE, REVIEW_MINUTES = 10 * 1440, 9 * 1440, 20


def generate_events():
    rng, reviews = random.Random(1), deque()
    for minute in range(MINUTES):
        at = (START + timedelta(minutes=minute)).isoformat()
        ids = {"payment_id": f"p{minute}", "merchant": f"merchant-{rng.randrange(40)}"}
        is_fraud, channel = rng.random() < 0.15, rng.choice(["web", "app", "till"])
        amount = (200 if is_fraud else 40) * rng.lognormvariate(0, 0.5)
        if channel == "app" and minute >= FAULT_MINUTE:
            amount *= 100
        card = {
            "token": f"{rng.getrandbits(64):016x}",
            "age_days": round(rng.expovariate(1 / (150 if is_fraud else 600))),
            "foreign": rng.random() < (0.4 if is_fraud else 0.1),
        }
        payment = {"amount": f"{amount:.2f}", "channel": channel, "card": card}
        score = 1 / (1 + math.exp(-6 * math.log(amount / 115)))
        yield ids | {"at": at, "payment": payment, "fraud_score": round(score, 4)}
        reviews.append(ids | {"review": {"fraud": is_fraud}})
        if len(reviews) > REVIEW_MINUTES:
            yield reviews.popleft() | {"at": at}


def send_events(payments_topic, reviews_topic):
    servers = os.environ.get("CTXSTREAM_BOOTSTRAP_SERVERS", "localhost:9092")
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
    for event in generate_events():
        producer.produce(payments_topic if "payment" in event else reviews_topic, json.dumps(event))
    if undelivered_count := producer.flush(60):
        sys.exit(f"{undelivered_count} events were not delivered to {servers}")


if len(sys.argv) == 3:
    send_events(*sys.argv[1:])
elif sys.argv[1:]:
    sys.exit("usage: payments.py [PAYMENTS_TOPIC REVIEWS_TOPIC]")
else:
    for event in generate_events():
        print(json.dumps(event))
