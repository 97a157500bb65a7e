"""`ctxstream.Model`."""

from collections.abc import Callable, Iterator, Sized
from pathlib import Path
from typing import Any, Self

from ctxstream.api.input_conversion import DEFAULT_KEY, to_builtin, to_key, to_label, to_time_value
from ctxstream.api.model_file import SavedModel, decode_model, encode_model, read_model, write_model
from ctxstream.api.record_source import RecordConverter
from ctxstream.api.result_collector import ResultCollector
from ctxstream.api.results import Result, Trial
from ctxstream.api.settings import build_settings, dump_settings
from ctxstream.api.sources import get_library_name, open_rows
from ctxstream.backtesting.runner import Backtest
from ctxstream.engine import Engine
from ctxstream.errors import UsageError
from ctxstream.models.prior_file import get_prior_data, pin_prior, register_prior
from ctxstream.readers.batches import ReadReport, Rows
from ctxstream.serialization.timestamps import parse_timestamp
from ctxstream.types import Change, Id, Instance, InvalidRecordError, KeySummary, Label, Prediction


class Model:
    """One online learner and change detector for each key, as in the worker. Not thread-safe.

    Features are a dict, a list or an array. Invalid input raises `UsageError`, a `ValueError`.

    Args:
        **settings: The model and field settings, such as `preset` or `time_field`.

    >>> model = Model()
    >>> for amount in [1, 900, 3, 700, 2, 800]:
    ...     trial = model.learn({"amount": amount}, "large" if amount > 100 else "small")
    >>> model.predict({"amount": 850}).prediction, trial.trial
    ('large', 6)
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = pin_prior(build_settings(settings))
        self._snapshots: dict[str, bytes] = {}  # of loaded keys that have not been used yet
        self._engine = Engine(self.settings, load=lambda key: self._snapshots.pop(key, None))
        self._convert = RecordConverter(self.settings).convert

    @property
    def keys(self) -> list[str]:
        """The keys that have a model, sorted."""
        return sorted({*self._snapshots, *self._engine.keys})

    def predict(self, features: Any, *, key: Any = DEFAULT_KEY) -> Prediction:
        """Predict one instance. The model does not change."""
        return self._predict(self._convert(features, None, to_key(key)))

    def predict_proba(self, features: Any, *, key: Any = DEFAULT_KEY) -> dict[Label, float]:
        """Return the probability of each class that the key has seen. The model does not change."""
        if self.settings.task != "classification":
            raise UsageError("class probabilities need task='classification'")
        prediction = self._predict(self._convert(features, None, to_key(key)), True)
        return {each.label: each.probability for each in prediction.probabilities or ()}

    def predict_many(self, features: Any, *, key: Any = DEFAULT_KEY) -> list[Prediction]:
        """Predict each row of a DataFrame, a 2-D array or a list. The model does not change.

        `key` is one key, or a sequence with one for each row.
        """
        features = list(features) if isinstance(features, Iterator) else features
        labels = [None] * len(features) if isinstance(features, Sized) else None
        _, rows = self._read(features, key, {"label_field": labels})
        return list(map(self._predict, rows.iter_instances()))

    def learn(
        self,
        features: Any,
        label: Any = None,
        *,
        key: Any = DEFAULT_KEY,
        id: Id | None = None,
        timestamp: Any = None,
        monitored_prediction: Any = None,
    ) -> Trial:
        """Predict one instance, test it for a change, and learn its label if it has one.

        Args:
            features: None for a late label.
            id: Joins an instance to its late label.
            timestamp: Event time, as a datetime, an ISO 8601 string or an epoch time.
            monitored_prediction: The output of your own model for this instance.
        """
        instance = self._convert(features, label, to_key(key))
        if id is not None:
            instance.id = id if type(id := to_builtin(id)) in (str, int) else str(id)
        if monitored_prediction is not None:
            instance.monitored_prediction = to_label(monitored_prediction, "a prediction")
        try:
            if timestamp is not None:
                instance.timestamp = parse_timestamp(
                    to_time_value(timestamp), self.settings.time_format
                )
        except InvalidRecordError as error:
            raise UsageError(str(error)) from None
        result = self._engine.process((instance,))
        if result.rejected:
            raise UsageError(str(result.rejected[0][1]))
        change = None
        for event in result.events:
            if isinstance(event, Change):
                change = event
        for output in result.predictions:
            return Trial(
                output.trial,
                output.prediction,
                output.confidence,
                output.correct,
                output.context,
                change,
            )
        # The task is unsupervised, or a label waits for its instance.
        if result.rows:
            context = int(result.rows.contexts[0])
        else:
            context = summary.context if (summary := self._engine.get_summary(instance.key)) else 1
        return Trial(None, None, None, None, context, change)

    def learn_many(
        self,
        features: Any,
        labels: Any = None,
        *,
        key: Any = DEFAULT_KEY,
        timestamps: Any = None,
        monitored_predictions: Any = None,
    ) -> Result:
        """Do as `learn` for each row in turn, much faster. If a row is invalid, none is learned.

        `labels`, `timestamps` and `monitored_predictions` are sequences or names of columns.
        `key` is one key, or a sequence with one for each row. All other columns are features.
        """
        if labels is None and self.settings.task != "unsupervised":
            labels = self.settings.label_field
        roles = {
            "label_field": labels,
            "time_field": timestamps,
            "prediction_field": monitored_predictions,
        }
        source, rows = self._read(features, key, roles)
        run = Backtest(source.settings, engine=self._engine)
        collector = ResultCollector(run, source.settings)
        if len(rows.line_numbers) and not run.try_columnar(rows):
            self._learn_atomically(run, rows, source.report)
        return collector.build_result(run.summarize(source.report), get_library_name(features))

    def summary(self, key: Any = DEFAULT_KEY) -> KeySummary | None:
        """Return a key's trials, errors, contexts and expert weights; None for an unknown key."""
        return self._engine.get_summary(to_key(key))

    def save(self, path: str | Path) -> None:
        """Write the settings and every key to one file."""
        write_model(self._to_saved_model(), Path(path))

    @classmethod
    def load(cls, path: str | Path, *, prior_model: str | Path | None = None) -> Self:
        """Return a model that continues exactly as the saved one would. Load trusted files only.

        The file includes the model's prior, if it has one. `prior_model` replaces it.
        """
        saved = read_model(Path(path))
        if prior_model:
            saved.settings["prior_model"] = prior_model
        return cls._from_saved_model(saved)

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        """Pickle the contents of a model file, which later releases can migrate."""
        return self._from_bytes, (encode_model(self._to_saved_model()),)

    @classmethod
    def _from_bytes(cls, data: bytes) -> Self:
        return cls._from_saved_model(decode_model(data))

    @classmethod
    def _from_saved_model(cls, saved: SavedModel) -> Self:
        if saved.prior:
            register_prior(saved.prior)
        model = cls(**saved.settings)
        model._snapshots = saved.keys
        return model

    def _to_saved_model(self) -> SavedModel:
        snapshots = self._snapshots | {key: self._engine.dump(key) for key in self._engine.keys}
        prior = get_prior_data(self.settings.prior_model) if self.settings.prior_model else None
        return SavedModel(dump_settings(self.settings), snapshots, prior)

    def _predict(self, instance: Instance, with_probabilities: bool = False) -> Prediction:
        if self.settings.task == "unsupervised":
            raise UsageError("with task='unsupervised' there are no predictions")
        if instance.features is None:
            raise UsageError("features are a flat dict or list of numbers and text, not None")
        try:
            return self._engine.predict(instance.key, instance.features, with_probabilities)
        except InvalidRecordError as error:
            raise UsageError(str(error)) from None

    def _read(self, features: Any, key: Any, roles: dict[str, Any]) -> tuple[Any, Rows]:
        if hasattr(key, "__len__") and not isinstance(key, str | bytes):
            roles, key = roles | {"key_field": key}, DEFAULT_KEY
        source = open_rows(features, roles, self.settings, to_key(key))
        return source, source.read_all()

    def _learn_atomically(self, run: Backtest, rows: Rows, report: ReadReport) -> None:
        """Process `rows` one by one, and restore their keys if one is rejected."""
        engine, keys = self._engine, {instance.key for instance in rows.iter_instances()}
        snapshots = {key: self._snapshots[key] for key in keys & self._snapshots.keys()}
        snapshots |= {key: engine.dump(key) for key in keys & engine.keys.keys()}
        try:
            run.add_row_by_row(rows, report)
        except UsageError:
            for key in keys & engine.keys.keys():
                engine.evict(key)
            self._snapshots |= snapshots
            raise
