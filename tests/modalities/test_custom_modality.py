"""A modality that is defined in this file alone works from inspection to prediction."""

import json
import wave

import numpy as np
import pytest
from support.synthetic_datasets import SMALL_OPTIONS

import actsure
from actsure import Features, InputError
from actsure.modalities import FeatureRecipe, Modality, register_modality, unregister_modality

SAMPLE_RATE, FEATURE_RATE, BAND_COUNT = 4000, 10, 8
TONE_FREQUENCIES = {"hum": 300, "whistle": 1400}


@pytest.fixture(autouse=True)
def audio_modality():
    # A local class is pickled by value, as one in a script or a notebook is.
    class AudioModality(Modality):
        """The log energy in equal frequency bands of a 16-bit mono WAV file."""

        name = "audio"
        suffixes = (".wav",)

        def extract(self, item, context):
            recipe = context.recipe or FeatureRecipe(self.name, {"band_count": BAND_COUNT})
            try:
                with wave.open(str(item.content)) as reader:
                    samples = np.frombuffer(reader.readframes(reader.getnframes()), "<i2")
                    windows = samples.reshape(-1, reader.getframerate() // FEATURE_RATE)
            except wave.Error as error:
                raise InputError(f"{item.location} is not a WAV file: {error}.") from error
            spectra = np.abs(np.fft.rfft(windows))[:, 1:]
            bands = spectra.reshape(len(windows), recipe.details["band_count"], -1).mean(axis=2)
            return Features(np.log1p(bands), FEATURE_RATE, recipe=recipe)

    register_modality(AudioModality())
    yield AudioModality
    unregister_modality("audio")


def write_recordings(directory, seeds):
    """Write alternating tones in noise, and return each recording's label for every time step."""
    directory.mkdir()
    labels_by_name = {}
    for seed in seeds:
        generator = np.random.default_rng(seed)
        labels = np.repeat([*TONE_FREQUENCIES] * 4, generator.integers(15, 30, 8))
        frequencies = np.repeat(
            [TONE_FREQUENCIES[label] for label in labels], SAMPLE_RATE // FEATURE_RATE
        )
        signal = np.sin(2 * np.pi * frequencies * np.arange(len(frequencies)) / SAMPLE_RATE)
        samples = 3000 * (signal + generator.normal(size=len(signal)))
        with wave.open(str(directory / f"r{seed}.wav"), "wb") as writer:
            writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            writer.writeframes(samples.astype("<i2").tobytes())
        labels_by_name[f"r{seed}"] = labels
    return labels_by_name


@pytest.mark.parametrize("jobs", [1, 2])
def test_custom_modality_trains_saves_loads_and_predicts(tmp_path, run_cli, jobs):
    labels = write_recordings(tmp_path / "train", range(9))
    test_labels = write_recordings(tmp_path / "test", [9])
    options = SMALL_OPTIONS | {"members": 3, "epochs": 3, "jobs": jobs}
    model = actsure.train(tmp_path / "train", labels, **options)
    model.save(model_path := tmp_path / "model")

    predictions = actsure.load_model(model_path).predict(tmp_path / "test", jobs=jobs)
    segments = predictions.to_frame()
    assert segments.equals(model.predict(tmp_path / "test").to_frame())
    assert segments.confidence.notna().all()
    assert actsure.evaluate(predictions, test_labels).to_dict()["accuracy"] > 90
    description = json.loads(run_cli("inspect", model_path, "--json").out)["model"]
    assert description["input_format"]["recipe"] == {
        "kind": "audio",
        "details": {"band_count": BAND_COUNT},
    }

    unregister_modality("audio")
    with pytest.raises(InputError, match=r"model requires the modality 'audio'.*register_modality"):
        actsure.load_model(model_path)


def test_custom_modality_trains_scorer_in_worker_processes(tmp_path):
    labels = write_recordings(tmp_path / "train", range(12))
    scores = {name: float((values == "hum").mean()) for name, values in labels.items()}
    model = actsure.train(tmp_path / "train", scores=scores, epochs=2, jobs=2)
    assert model.predict(tmp_path / "train").score_frame().score.notna().sum() == len(scores)


def test_inspect_describes_custom_modality_and_reports_invalid_file(tmp_path, run_cli):
    labels = write_recordings(tmp_path / "data", [0])
    (recording,) = json.loads(run_cli("inspect", tmp_path / "data", "--json").out)["recordings"]
    assert (recording["kind"], recording["channels"]) == ("audio", BAND_COUNT)
    assert recording["seconds"] == len(labels["r0"]) / FEATURE_RATE
    (tmp_path / "data" / "r1.wav").write_text("not audio data")
    with pytest.raises(InputError, match=r"r1\.wav is not a WAV file"):
        actsure.extract_features(tmp_path / "data")


def test_dataset_exposes_streams_and_accepts_numpy_index(tmp_path):
    dataset = actsure.load_dataset(tmp_path / "data", write_recordings(tmp_path / "data", [0, 1]))
    recording = dataset[np.int64(1)]
    assert recording is dataset["r1"] is dataset[-1]
    (stream,) = recording.streams.values()
    assert (stream.modality.name, stream.offset, stream.grid.rate) == ("audio", 0, FEATURE_RATE)
    assert stream.source == recording.source == str(tmp_path / "data" / "r1.wav")


def test_register_modality_rejects_class_and_built_in_name(audio_modality):
    with pytest.raises(InputError, match="Give an instance"):
        register_modality(audio_modality)
    modality = audio_modality()
    modality.name = "video"
    with pytest.raises(InputError, match="built-in modality"):
        register_modality(modality)
