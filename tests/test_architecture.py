import ast
from pathlib import Path

import ctxstream

# A part may import only the parts on the lines below its own.
LAYERS = [
    ["__init__", "__main__"],
    ["cli", "river"],
    ["api", "worker"],
    ["backtesting", "replay"],
    ["incidents"],
    ["telemetry", "state", "readers"],
    ["kafka", "serialization", "classification_metrics"],
    ["engine"],
    ["models"],
    ["experts"],
    ["drift"],
    ["preprocessing"],
    ["jit"],
    ["datasets", "settings"],
    ["formatting"],
    ["types", "errors", "dictionary_encoding"],
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
PACKAGE = Path(ctxstream.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_downwards():
    upwards = []
    for path in PACKAGE.rglob("*.py"):
        own = Path(path.relative_to(PACKAGE).parts[0]).stem
        for name in imports(path):
            if name[0] == "ctxstream" and name[1] != own and DEPTH[name[1]] <= DEPTH[own]:
                upwards.append(f"{path.relative_to(PACKAGE)} imports {'.'.join(name)}")
    assert upwards == []


def test_the_engine_knows_no_clock_and_no_broker():
    packages = ("engine", "models", "experts", "drift", "preprocessing", "jit")
    paths = [path for name in packages for path in (PACKAGE / name).rglob("*.py")]
    used = {name[0] for path in paths for name in imports(path)}
    assert not used & {"time", "datetime", "random", "confluent_kafka", "sqlite3"}
