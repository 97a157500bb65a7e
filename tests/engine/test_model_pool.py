from ctxstream.engine import Engine, model_pool
from ctxstream.engine.model_pool import MODEL_POOL
from ctxstream.settings.model import ModelSettings
from ctxstream.types import Instance


def test_a_new_key_reuses_an_evicted_model_and_gets_none_of_its_values():
    engine = Engine(ModelSettings())
    engine.process([Instance([1.0, 2.0], "a", key="first")])
    engine.process([Instance([n, 5.0], "ab"[n % 2], key="old") for n in range(6)])
    address = engine.keys["old"].address
    engine.evict("old")
    engine.process([Instance([1.0, 2.0], "a", key="second")])
    assert engine.keys["second"].address == address
    assert engine.dump("second") == engine.dump("first")


def test_the_pool_stays_within_its_limit(monkeypatch):
    monkeypatch.setattr(model_pool, "MAX_POOL_BYTES", 100_000)
    engine = Engine(ModelSettings())
    engine.process([Instance([1.0, 2.0], "a", key=str(key)) for key in range(100)])
    for key in list(engine.keys):
        engine.evict(key)
        assert 0 < MODEL_POOL.byte_count <= 100_000 + model_pool.MAX_MODEL_BYTES
