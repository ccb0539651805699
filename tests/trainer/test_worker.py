import os
import subprocess
import sys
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


def test_an_idle_worker_clears_up_after_a_killed_parent(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (script := tmp_path / "parent.py").write_text(
        "import os, tempfile\n"
        "from beltgrade_trainer.runtime.worker import Worker\n"
        "def build():\n"
        "    return tempfile.mkdtemp\n"
        "if __name__ == '__main__':\n"
        "    print(Worker('scribbler', build)('pictures'), flush=True)\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    # This returns only when the worker, which shares the output, has ended too.
    environment = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert Path(done.stdout.strip()).is_relative_to(scratch)
    assert not list(scratch.iterdir())
