"""How the time for a lab file, and for an upload of pictures, grows with its size.

    python -m benchmarks.dashboard_imports

Each bag has ten frames. Times are processor time, of the service and its client together.
"""

import io
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import openpyxl

from beltgrade.images import encode_png
from beltgrade_trainer.fleet.recipes import LabLimit
from beltgrade_trainer.labels import lab
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.database import Store
from tests.trainer.helpers import texture
from tests.trainer.web.helpers import Dashboard, answer, running

ROWS = (15, 500, 20_000)
FRAMES_PER_BAG = 10
PICTURES_TIMED = 100


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Store(f"sqlite:///{folder}/fleet.db")) as store,
        running(store, Path(folder)) as web,
    ):
        web.recipe()
        limit = LabLimit(measurement="% broken", limit=5, at_or_below="good", above="broken")
        web.bench.do(lab.set_limit, "rice", limit)
        for rows in ROWS:
            measure(web, rows)


def measure(web: Dashboard, rows: int) -> None:
    lines = [("bag", "% broken"), *((f"B{rows}X{number}", number % 10) for number in range(rows))]
    fill_bags(web.store, [bag for bag, _ in lines[1:]])
    text = "\n".join(f"{bag},{value}" for bag, value in lines)
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for line in lines:
        book.active.append(line)
    book.save(saved)
    pictures = [encode_png(texture("good", 1000 * rows + n)) for n in range(PICTURES_TIMED)]

    def send(route: str, *files: bytes | str) -> float:
        return seconds(lambda: [answer(web.admin.post(route, content=file)) for file in files])

    print(
        f"{rows:6,} rows: preview {send('lab/preview', text):.2f} s as CSV, "
        f"{send('lab/preview', saved.getvalue()):.2f} s as xlsx; "
        f"import {send('lab/import', text):.2f} s, and again {send('lab/import', text):.2f} s. "
        f"Beside its {FRAMES_PER_BAG * rows:,} frames, a picture takes "
        f"{1000 * send('frames?recipe=rice&label=good', *pictures) / PICTURES_TIMED:.1f} ms",
        flush=True,
    )


def seconds(work: Callable[[], object]) -> float:
    start_s = time.process_time()
    work()
    return time.process_time() - start_s


def fill_bags(store: Store, bags: list[str]) -> None:
    where = {"board": "belt-1", "recipe": "rice"}
    sample = where | {"start_s": 0, "end_s": 10, "actor": "qa", "command_id": 0}
    frame = where | {"taken_s": 5, "reason": "sample", "details": {}}
    frames = [
        frame | {"bag": bag, "sha256": f"{bag}/{n}"} for bag in bags for n in range(FRAMES_PER_BAG)
    ]
    with store.write() as db:
        db.execute(schema.bags.insert(), [sample | {"id": bag} for bag in bags])
        db.execute(schema.frames.insert(), frames)


if __name__ == "__main__":
    main()
