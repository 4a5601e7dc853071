# Runs a study on self-hosted runners each night, and looks for regressions. docs/nightly.md says
# how to set it up. It has no pull_request trigger, so a fork's code never reaches the hardware.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: The id of a regression to accept. With one, nothing is measured.
        required: false

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  measure:
    if: vars.OVPNLAB_STUDY != '' && !inputs.accept
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: x86_64, label: x64 }
          - { name: aarch64, label: ARM64 }
          # These boards need no runner of their own: one machine drives them over SSH.
          - { name: armv7, label: ovpnlab-controller, inventory: /etc/ovpnlab/inventory.toml }
    runs-on: [self-hosted, linux, "${{ matrix.label }}"]
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Measure
        env:
          STUDY: ${{ vars.OVPNLAB_STUDY }}
          INVENTORY: ${{ matrix.inventory }}
          NAME: ${{ matrix.name }}
        run: |
          make setup
          set -- "$STUDY" --budget 10800 --out "results/$NAME"
          if [ -n "$INVENTORY" ]; then set -- "$@" --inventory "$INVENTORY" --label "$NAME"; fi
          .venv/bin/ovpnlab nightly "$@"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: night-${{ matrix.name }}
          path: results/
          retention-days: 14

  publish:
    needs: measure
    if: always() && vars.OVPNLAB_STUDY != ''
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: make setup
      - uses: actions/download-artifact@v4
        if: ${{ !inputs.accept }}
        with:
          pattern: night-*
          path: tonight
          merge-multiple: true
      - name: Add tonight to the branch that keeps the history
        run: |
          if git ls-remote --exit-code origin nightly-results; then
            git fetch --depth 1 origin nightly-results
            git worktree add -b nightly-results kept FETCH_HEAD
          else
            test $? = 2 # no such branch yet
            git worktree add --orphan -b nightly-results kept
          fi
          if [ -d tonight ]; then
            (cd tonight && find . \( -name result.json -o -name plan.json -o -name matrix.json \) \
              -exec cp --parents -t ../kept {} +)
            .venv/bin/ovpnlab report tonight --out published/tonight || true
          fi
      - name: Look for regressions
        env:
          ACCEPT: ${{ inputs.accept }}
        run: .venv/bin/ovpnlab history kept --out published/history ${ACCEPT:+--accept "$ACCEPT"}
      - name: Keep the history, and write the summary
        if: always()
        run: |
          cat published/*/report.md >>"$GITHUB_STEP_SUMMARY" || true
          git -C kept add -A
          git -C kept diff --cached --quiet && exit
          git -C kept -c user.name=ovpnlab -c user.email=ovpnlab@localhost commit -m "Add $(date -u +%F)"
          git -C kept push origin nightly-results
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: published/
