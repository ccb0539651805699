import tempfile
from pathlib import Path

from beltgrade_trainer.runtime.worker import Worker


def build():
    return tempfile.mkdtemp


def test_a_stopped_worker_leaves_no_temporary_files():
    worker = Worker("scribbler", build)
    folder = Path(worker("pictures"))
    assert folder.exists()
    worker.close()
    assert not folder.exists()
