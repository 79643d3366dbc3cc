"""Numbered migrations. The database's `user_version` is the number of the last one applied."""

from importlib.resources import files


class SchemaTooNew(Exception):
    pass


def migrations() -> list[str]:
    found = sorted((files("jobd.state") / "migrations").iterdir(), key=lambda file: file.name)
    return [file.read_text() for file in found if file.name.endswith(".sql")]


def upgrade_scripts(version: int) -> list[str]:
    """What brings a database of that version up to date, as one transaction for each step."""
    steps = migrations()
    if version > len(steps):
        raise SchemaTooNew(
            f"it has format {version}, from a newer jobd; this one reads up to {len(steps)}"
        )
    return [
        f"BEGIN; {script}\nPRAGMA user_version = {number}; COMMIT;"
        for number, script in enumerate(steps, start=1)
        if number > version
    ]
