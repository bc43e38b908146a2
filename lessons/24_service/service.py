"""The capstone for `hello-agents serve --agent`. PROJECT names a git URL or a folder."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import COURSE, load

# isort: split
from addons.apps.flags import CONTEXT, LOCAL_CONTEXT
from addons.models.configured import configured_model
from addons.models.local import LocalModel

assistant = load(COURSE / "23_capstone" / "assistant.py")
if not (source := os.getenv("PROJECT")):
    raise ValueError("Set PROJECT to a git URL or a folder")
assistant.fetch(source, workspace := assistant.workspace_for(source))
llm = configured_model()
context = LOCAL_CONTEXT if isinstance(llm, LocalModel) else CONTEXT
agent = assistant.build(llm, workspace, workspace / "sessions", context=context)
