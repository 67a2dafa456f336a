#!/usr/bin/env bash
# Checks a folder of DAGs and deploys it as a bundle. Then runs one of its DAGs, and exits with that run's result.
#   pipeline.sh FOLDER BUNDLE DAG_ID BUILD_ID
# Needs `dagwind` on the PATH, DAGWIND_URL, and a DAGWIND_TOKEN from
#   dagwind tokens create ci --scope deploy --scope trigger
set -euo pipefail
usage="usage: pipeline.sh FOLDER BUNDLE DAG_ID BUILD_ID"
folder="${1:?$usage}" bundle="${2:?$usage}" dag_id="${3:?$usage}" build_id="${4:?$usage}"

# This loads the files here, so set DAGWIND_PYTHON if they import packages that no requirements.txt lists.
dagwind check "$folder"

# All of the folder or none of it. DAGs that it no longer has are deactivated.
dagwind deploy "$folder" --name "$bundle"

# A Python DAG starts paused. Unpausing also starts its schedule, so name a DAG that should be on.
dagwind dags unpause "$dag_id"

# A build that is started again follows its first run, and makes no second one.
dagwind dags trigger "$dag_id" --idempotency-key "$build_id" --wait --timeout 30m
