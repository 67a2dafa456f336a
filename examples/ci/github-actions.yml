# Copy this to .github/workflows/dags.yml, and pipeline.sh to ci/, in a repository that keeps its DAGs in dags/.
# Give that repository the secret DAGWIND_TOKEN and these variables:
#   DAGWIND_URL                   your server
#   DAGWIND_GIT, DAGWIND_COMMIT   the repository and the commit that your server was built from
name: Deploy DAGs

on:
  push:
    branches: [main]

permissions:
  contents: read

# One deploy at a time, so that a slow build does not overwrite a later one.
concurrency: deploy-dags

jobs:
  deploy:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y libpq-dev pkg-config
      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/dagwind
          key: dagwind-${{ runner.os }}-${{ vars.DAGWIND_COMMIT }}
      - name: Build dagwind
        if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$REPOSITORY" --rev "$COMMIT" dagwind
        env:
          REPOSITORY: ${{ vars.DAGWIND_GIT }}
          COMMIT: ${{ vars.DAGWIND_COMMIT }}
      - name: Check, deploy, trigger and wait
        run: ci/pipeline.sh dags "${GITHUB_REPOSITORY#*/}" smoke_test "$GITHUB_RUN_ID"
        env:
          DAGWIND_URL: ${{ vars.DAGWIND_URL }}
          DAGWIND_TOKEN: ${{ secrets.DAGWIND_TOKEN }}
