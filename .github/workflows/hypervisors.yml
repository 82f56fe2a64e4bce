# The system tests on the real hypervisors of GitHub's hosted runners. .ci/run, which needs none,
# reaches KVM only on emulated CPUs, and the Windows hypervisor only as a double.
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

defaults:
  run:
    shell: bash # on Windows too; it stops at the first failure, even in a pipe

# Long steps have time limits of their own, as a job that runs out of time uploads nothing.
jobs:
  kvm:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        debian: [12, 13]
        work: [test, bench]
    container:
      image: debian:${{ matrix.debian }}
      options: --privileged --init --shm-size 4g # for /dev/kvm, and to build guests
      volumes:
        - /mnt/berth:/var/tmp # a real file system for disks and shares, not the container's overlay
    steps:
      - name: Install Git, without which the checkout has no history
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git
          git config --global --add safe.directory '*'
          chmod 1777 /var/tmp
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade tests build the last release
      - uses: ./.github/actions/prepare
        id: prepare
      - name: Check that auto takes KVM, as the tests would pass on soft otherwise
        timeout-minutes: 15
        run: |
          export BERTH_STATE=/var/tmp/doctor
          out/bin/berth doctor --selftest
          out/bin/berth doctor | grep 'kvm: usable, and what auto picks'
      - name: Gather what is known of this host
        if: ${{ !cancelled() && steps.prepare.outcome == 'success' }}
        timeout-minutes: 15
        run: |
          export BERTH_STATE=/var/tmp/doctor
          mkdir -p out/reports
          out/bin/berth doctor --bundle out/reports/bundle.json
          rm -r "$BERTH_STATE" # which ends its daemon
      - name: The tests, with the upgrade from the last release
        if: ${{ !cancelled() && steps.prepare.outcome == 'success' && matrix.work == 'test' }}
        timeout-minutes: 180
        run: make test
      - name: Exits, faults and wake-ups, beside QEMU
        if: ${{ !cancelled() && steps.prepare.outcome == 'success' && matrix.work == 'bench' }}
        timeout-minutes: 90
        run: make bench-counts ARGS=--here 2>&1 | tee out/reports/counts.txt
      - name: Speed, beside QEMU
        if: ${{ !cancelled() && steps.prepare.outcome == 'success' && matrix.work == 'bench' }}
        timeout-minutes: 120
        run: make bench ARGS=--quick 2>&1 | tee out/reports/speed.txt
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: kvm-${{ matrix.work }}-debian-${{ matrix.debian }}
          path: out/reports

  # Everything for Windows is cross-built, and its guests need Linux too.
  build-windows:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: debian:12
      options: --privileged --init
    steps:
      - name: Install Git, without which the checkout has no history
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: ./.github/actions/prepare
      - run: make windows
      - name: Build the installers for the upgrade tests, and the Linux guests
        run: |
          packaging/setup images test python
          mkdir out/installers
          ~/.cache/berth/python/bin/python tests/system/installers.py out/installers
          for recipe in busybox debian; do
            mkdir -p "out/built-guests/$recipe"
            "out/share/berth/recipes/$recipe" "$PWD/out/built-guests/$recipe"
          done
          tar --dereference --hard-dereference --sparse -czf windows.tar.gz out/built-guests \
            out/guests out/installers out/share/berth/selftest out/win-release/bin \
            out/win-release/share out/win-release/berth.msi
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: windows.tar.gz
          compression-level: 0
          retention-days: 3

  whp:
    needs: build-windows
    runs-on: windows-2025
    env:
      BERTH_TEST_GUESTS: ${{ github.workspace }}/out/built-guests
      BERTH_TEST_INSTALLERS: ${{ github.workspace }}/out/installers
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
      - name: Unpack, and let Python use the tests' long paths
        id: prepare
        run: |
          tar -xzf windows.tar.gz
          mkdir out/reports
          python -m pip install jsonschema pytest pyyaml
          MSYS_NO_PATHCONV=1 reg add 'HKLM\SYSTEM\CurrentControlSet\Control\FileSystem' \
            /v LongPathsEnabled /t REG_DWORD /d 1 /f
      - name: The engine
        timeout-minutes: 60
        run: python -m pytest -ra tests/system/test_whp.py
      - name: The installer, its upgrades and the service, on whp
        if: ${{ !cancelled() && steps.prepare.outcome == 'success' }}
        timeout-minutes: 90
        env:
          BERTH_TEST_WINDOWS: whp
        run: python -m pytest -ra -p windows tests/system/test_windows_service.py
      - name: Gather what is known of this host, from the service if the tests have left one
        if: ${{ !cancelled() && steps.prepare.outcome == 'success' }}
        timeout-minutes: 15
        run: |
          cp out/win-release/msiexec.log /c/ProgramData/Berth/berthd.log out/reports || true
          out/win-release/bin/berth.exe doctor --bundle out/reports/bundle.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: whp
          path: out/reports
