import pytest

import ttc_tools


@pytest.fixture
def through(denoiser, tmp_path):
    def run(name, output=None, **options):
        (outcome,) = ttc_tools.process(denoiser, name, output, overwrite=True, **options)
        run.notes = " ".join(outcome.messages)
        return tmp_path / outcome.output

    return run
