"""Prints the JSON Schema of result.json.

python -m analysis.formats.schema >docs/result.schema.json
"""

import json

from analysis.formats.result import Result


def schema_text() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Result.model_json_schema(mode="serialization"), indent=1) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
