"""Making a new store's tables from the schema. Migrations only ever change an existing store."""

from sqlalchemy import Column, Connection, MetaData, String, Table

from beltgrade_trainer.store.schema import metadata

APPEND_ONLY = ("audit", "labels", "model_files")

_version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def create_tables(db: Connection, revision: str) -> None:
    metadata.create_all(db, checkfirst=False)
    _version.create(db)
    db.execute(_version.insert().values(version_num=revision))
    if db.dialect.name == "sqlite":
        for table in APPEND_ONLY:
            for change in ("update", "delete"):
                db.exec_driver_sql(
                    f"CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table} "
                    f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
                )
        return
    db.exec_driver_sql(
        "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END $$"
    )
    for table in APPEND_ONLY:
        db.exec_driver_sql(
            f"CREATE TRIGGER {table}_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "EXECUTE FUNCTION refuse_change()"
        )
