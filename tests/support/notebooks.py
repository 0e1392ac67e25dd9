import json
from pathlib import Path


def notebook(path, *cells, language="python"):
    cells = [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in cells]
    Path(path).write_text(json.dumps({"cells": cells, "metadata": {"kernelspec": {"language": language}}}))
    return path
