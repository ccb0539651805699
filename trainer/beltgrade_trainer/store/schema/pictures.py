"""Frames and their objects, labels, pictures of rejects, and the lab's bags."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from beltgrade_trainer.store.schema.columns import Json, metadata, numbered, required

frames = numbered(
    "frames",
    required("recipe", Text),
    Column("board", Text),  # none for an upload
    required("name", Text, ""),  # an upload's file name
    required("lot", Text, ""),
    Column("bag", Text),
    required("taken_s", Double),
    required("reason", Text),  # "upload", or why the board sent it, such as "random"
    required("sha256", Text),
    required("details", Json),  # the board's lane, geometry, model and grade
    Column("label", Text),  # the latest row of `labels`
    required("kept", Boolean, False),  # uploaded, in a bag, or ever labelled: never pruned
    Column("queue_rank", Integer),  # 0 is the frame most worth labelling
    Column("upload", Text),  # the id of the upload that brought it
    Index("frames_by_label", "recipe", "label"),
    Index("frames_by_content", "recipe", "sha256"),
    Index("frames_by_board", "board", "taken_s"),
    Index("frames_by_bag", "bag"),
    Index("frames_by_upload", "upload"),
)

# Objects that have a label of their own, or have been offered for one. Boxes are in pixels.
objects = numbered(
    "objects",
    required("frame_id", BigInteger),
    required("recipe", Text),
    required("box", Json),  # left, top, right, bottom
    Column("label", Text),  # the latest row of `labels`
    Column("queue_rank", Integer),  # none: it is not on offer
    required("blind", Boolean, True),  # false if it was offered because a model was unsure of it
    Index("objects_by_frame", "frame_id"),
    Index("objects_by_label", "recipe", "label", "queue_rank"),
)

# Pictures that were added together, and can be taken out together.
uploads = Table(
    "uploads",
    metadata,
    Column("id", Text, primary_key=True),
    required("recipe", Text),
    required("actor", Text),
    required("started_s", Double),
)

# Apart from `frames`, so that listing frames reads no pixels.
images = Table(
    "images",
    metadata,
    Column("frame_id", BigInteger, primary_key=True, autoincrement=False),
    required("png", LargeBinary),
)

# Features of stored frames, kept so that each frame is described once.
descriptions = Table(
    "descriptions",
    metadata,
    Column("frame_id", BigInteger, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("data", LargeBinary),  # none when no part was in view
    Column("objects", Json),  # each one's box, and whether a frame's label is meant for it
)

labels = numbered(
    "labels",
    required("frame_id", BigInteger),
    required("recipe", Text),
    Column("label", Text),  # none takes the label away
    Column("previous", Text),
    # "person", "lab", "lab limit", "upload", "gallery", "belt", "rename" or "undo"
    required("source", Text),
    Column("undoes", BigInteger),
    required("actor", Text),
    required("at_s", Double),
    Column("object_id", BigInteger),  # none: the label is the whole frame's
    Column("batch", Text),  # shared by labels that were given at once, and are undone at once
    Index("labels_by_frame", "frame_id"),
    Index("labels_by_batch", "batch"),
    Index("labels_by_recipe", "recipe", "id"),
)

vectors = numbered(
    "vectors",
    required("recipe", Text),
    required("fingerprint", Text),
    required("board", Text),
    required("taken_s", Double),
    required("data", LargeBinary),
    Column("geometry", Json),  # none if the board did not say
    Index("vectors_by_recipe", "recipe", "fingerprint", "id"),
)

# A sample of the tiles in which boards rejected something.
reject_pictures = numbered(
    "reject_pictures",
    required("recipe", Text),
    required("board", Text),
    required("lot", Text, ""),
    required("taken_s", Double),
    required("reason", Text),  # of its first reject; retention keeps so many of each
    required("details", Json),  # as in `frames`
    Column("frame_id", BigInteger),  # the copy that is trained on, once it was found to be good
    required("png", LargeBinary),
    Index("reject_pictures_by_recipe", "recipe", "reason", "id"),
    Index("reject_pictures_by_lot", "lot"),
    Index("reject_pictures_by_time", "taken_s"),
)

# What was rejected in each: spots, objects, or the whole tile.
rejects = numbered(
    "rejects",
    required("picture_id", BigInteger),
    required("reason", Text),
    required("grade", Json),
    Column("action", Text),
    Column("suppressed_by", Text),
    Column("good_as", Text),  # the class that it has, by the word of `good_by`
    Column("good_by", Text),
    Column("object_id", BigInteger),  # in the picture's copy; none if the tile takes the label
    Index("rejects_by_picture", "picture_id"),
)

bags = Table(
    "bags",
    metadata,
    Column("id", Text, primary_key=True),
    required("board", Text),
    required("recipe", Text),
    required("lot", Text, ""),
    required("start_s", Double),
    required("end_s", Double),
    required("actor", Text),
    required("command_id", BigInteger),
    Column("label", Text),  # the lab's result, which also goes to frames that arrive after it
    Column("labelled_by", Text),
)

lab_measurements = Table(
    "lab_measurements",
    metadata,
    Column("bag", Text, primary_key=True),
    required("value", Double),
    required("bound", Text, ""),  # such as "<", if the lab gave no exact number
)

# Results of a measurement that their recipe's lab limit no longer names.
former_lab_measurements = Table(
    "former_lab_measurements",
    metadata,
    Column("bag", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    required("value", Double),
    required("bound", Text, ""),
)
