"""Runs a page's examples as one program, against the loopback provider."""

import os
import subprocess
import sys
from pathlib import Path


def run_example(program, provider, folder, request):
    if "Semantic(" in program:
        request.getfixturevalue("embedding_model")
    script = folder / "example.py"
    # An example's local model is played by the provider too.
    script.write_text("import support\n" + program.replace("http://127.0.0.1:8080", provider.url))
    endpoints = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), provider.url)
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    environment = os.environ | endpoints | {"OPENAI_API_KEY": "key"}
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
