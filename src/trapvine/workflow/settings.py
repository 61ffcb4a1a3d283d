"""The configuration of one run, the same in each of its cluster jobs."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trapvine.config.repeated_keys import refuse_repeated_keys
from trapvine.config.study import Study
from trapvine.config.validation import load_study, over_defaults

_VARIABLE = "TRAPVINE_STUDY"


def study_of_run(workflow: Any, defaults: Path, config: Mapping[str, Any]) -> Study:
    # A cluster job reads the Snakefile again, maybe days later: it gets the settings as they were.
    if workflow.is_main_process or _VARIABLE not in os.environ:
        for file in workflow.config_settings.configfiles:
            refuse_repeated_keys(Path(file))
        os.environ[_VARIABLE] = json.dumps(over_defaults(defaults, config), default=str)
    return load_study(json.loads(os.environ[_VARIABLE]), workflow.is_main_process)
