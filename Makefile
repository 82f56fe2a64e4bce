# The front door; docs/internals/building.md describes each target. kBuild does the compiling.

PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
# Debian 13 keeps /tmp in memory, which is no place for the tests' guests and disks.
export TMPDIR ?= /var/tmp

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth
TARGET := $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
KMK := MAKEFLAGS= kmk -f Makefile.kmk -j$(JOBS) --no-print-directory KBUILD_QUIET=1
PYTHON := $(CACHE)/python/bin/python
UNIT_TESTS := $(or $(TEST:%=%_test),$(basename $(notdir $(wildcard tests/unit/*_test.c))))
THREADED_TESTS := $(addsuffix _test,block board disk_controllers fs net virtio_gpu vsock)
SOFT_TESTS := $(filter soft_%,$(UNIT_TESTS))

ifneq ($(words $(CURDIR) $(CACHE)),2)
$(error kBuild cannot build with a space in "$(CURDIR)" or "$(CACHE)": use another folder)
endif

.PHONY: all windows install deb container dist demo test test-rigs test-fleet test-windows unit soft fuzz races wine bench bench-counts bench-fleet bench-gpu bench-load bench-whp lint format clean
.NOTPARALLEL:

all:
	@packaging/setup build
	@$(KMK)
	@mkdir -p out/share/berth && cp -au guest/. out/share/berth

# The installer takes the guest's agent and the self-test's guests from the Linux build.
windows: all
	@packaging/setup build windows
	@$(KMK) KBUILD_TARGET=win
	@packaging/windows/build-installer out/win-release out/win-release/berth.msi

# `sudo make install` takes what the user built, rather than leave files of root's in out/.
install: $(if $(and $(SUDO_USER),$(wildcard out/bin/berthd)),,all)
	@packaging/setup images
	packaging/install-files "$(TARGET)"

deb: all
	@packaging/setup package
	@packaging/deb/build out/dist

container: deb
	@packaging/setup container
	@packaging/build-container out/dist/berth_*_amd64.deb out/dist/berth-container.tar

dist: deb
	name=berth-$$(out/bin/berth --version | cut -d' ' -f2) && \
		git archive --prefix=$$name/ -o out/dist/$$name.tar.gz HEAD
	cd out/dist && sha256sum berth* >SHA256SUMS

demo: all
	@packaging/setup images
	@packaging/demo out/bin

# Many system tests wait for a timeout, so there is one process more than there are cores.
test: windows
	@packaging/setup images package test python
	@$(KMK) BENCH=1
	@$(KMK) KBUILD_TYPE=debug
	@$(KMK) SOFT_TESTS="$(SOFT_TESTS)"
	@$(PYTHON) tests/run.py $(UNIT_TESTS:%=out/linux-debug/bin/%) $(SOFT_TESTS:%=out/tests/release_%) \
		out/win-release/*/*_test.exe -- --durations=10 \
		--numprocesses=$$(($(JOBS) + 1)) --maxprocesses=4 --dist=loadfile tests/system \
		--ignore=tests/system/test_nested_kvm.py

test-rigs: all
	@packaging/setup images test python
	@$(if $(SHORT),,BERTH_LONG_TESTS=1) $(PYTHON) tests/run.py -- tests/system/test_nested_kvm.py $(ARGS)

test-fleet: $(if $(SHORT),all,container)
	@packaging/setup images test python nomad $(if $(SHORT),,kubernetes)
	@$(if $(SHORT),,BERTH_LONG_TESTS=1) $(PYTHON) tests/run.py -- tests/fleet $(ARGS)

test-windows: windows
	@packaging/setup images test python
	@tests/windows/run $(ARGS)

unit:
	@packaging/setup build test
	@$(KMK) KBUILD_TYPE=debug $(UNIT_TESTS)
	@set -e; for test in $(UNIT_TESTS); do out/linux-debug/bin/$$test; done

soft:
	@packaging/setup build test
	@$(KMK) SOFT_TESTS="$(SOFT_TESTS)" $(SOFT_TESTS:%=release_%)
	@set -e; for test in $(SOFT_TESTS); do out/tests/release_$$test; done

fuzz: all
	@packaging/setup test fuzz
	@$(KMK) KBUILD_TYPE=debug VARIANT=fuzz
	@python3 -B -m tests.fuzz $(ARGS)

races: all
	@packaging/setup images test
	@$(KMK) KBUILD_TYPE=debug VARIANT=races berthd $(THREADED_TESTS)
	@tests/fuzz/races $(THREADED_TESTS)

wine: windows
	@python3 tests/run.py out/win-release/*/$(or $(TEST),*)_test.exe

bench: all
	@packaging/setup images test bench python
	@$(KMK) BENCH=1
	@$(PYTHON) -m tests.bench $(ARGS)

bench-gpu: all
	@packaging/setup images python
	@$(PYTHON) -m tests.bench.gpu $(ARGS)

bench-counts: all
	@packaging/setup images test
	@python3 -B -m tests.bench.counts $(ARGS)

bench-load: all
	@python3 -m tests.bench.load $(ARGS)

bench-fleet: all
	@packaging/setup images test python nomad
	@PYTHONPATH=tests/system $(PYTHON) -B tests/fleet/figures.py

bench-whp: windows
	@packaging/setup images test
	@python3 -B -m tests.bench.whp_counts $(ARGS)

lint:
	@packaging/setup build lint python
	@$(KMK) dependencies
	@.ci/lint $(FILES)

format:
	@packaging/setup lint python
	@.ci/lint --fix $(FILES)

clean:
	rm -rf out
