# The system tests on the real hypervisors of GitHub's hosted runners. .ci/run, which needs none,
# reaches KVM only nested in QEMU, and the Windows hypervisor only as a double.
name: hypervisors

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  kvm:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        debian: [12, 13]
    container:
      image: debian:${{ matrix.debian }}
      options: --privileged --init # for /dev/kvm, and to build guests
    steps:
      - name: Install Git, without which the checkout has no history
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade tests build the last release
      - uses: ./.github/actions/prepare
      - name: Check that KVM works, as the tests would skip it otherwise
        run: |
          export BERTH_STATE=/tmp/selftest
          out/bin/berth doctor --selftest
          out/bin/berth doctor | grep 'kvm: usable'
          rm -r "$BERTH_STATE"
      - run: make test

  # Everything for Windows is cross-built, and its guests need Linux too.
  build-windows:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:12
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: make windows
      - name: Build the Linux guests, and pack them with the programs
        run: |
          packaging/setup images
          for recipe in busybox debian; do
            mkdir -p "out/built-guests/$recipe"
            "out/share/berth/recipes/$recipe" "$PWD/out/built-guests/$recipe"
          done
          tar --dereference --sparse -czf windows.tar.gz out/built-guests out/guests \
            out/share/berth/selftest out/win-release/bin out/win-release/share \
            out/win-release/berth.msi
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: windows.tar.gz
          compression-level: 0
          retention-days: 3

  whp:
    needs: build-windows
    runs-on: windows-2025
    timeout-minutes: 60
    env:
      BERTH_TEST_GUESTS: ${{ github.workspace }}/out/built-guests
      PYTHONPATH: tests/system
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: windows
      - run: tar -xzf windows.tar.gz
      - run: python -m pip install -r tests/requirements.txt
      - name: The engine
        run: python -m pytest -ra tests/system/test_whp.py
      - name: The installer and the service, on whp
        if: ${{ !cancelled() }}
        env:
          BERTH_TEST_WINDOWS: whp
        run: python -m pytest -ra -p windows tests/system/test_windows_service.py
