import os
from pathlib import Path

import pytest
from hypothesis import settings
from support import synthetic_datasets

from actsure.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTSURE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The directory of public data and known answers, which is not part of the project."""
    if not os.environ.get("ACTSURE_DATA"):
        pytest.skip("ACTSURE_DATA is not set")
    return Path(os.environ["ACTSURE_DATA"]).resolve()


@pytest.fixture
def layout(tmp_path):
    return synthetic_datasets.write_layout(tmp_path / "data")


@pytest.fixture
def run_cli(capsys):
    """Run the command line, check its exit status, and return what it printed."""

    def run_cli(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run_cli
