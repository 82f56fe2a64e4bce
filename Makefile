# The front door; docs/building.md describes each target. kBuild does the compiling.

PREFIX ?= /usr/local
JOBS ?= $(shell nproc)

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth
TARGET := $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
KMK := MAKEFLAGS= kmk -f Makefile.kmk -j$(JOBS) --no-print-directory KBUILD_QUIET=1
PYTHON := $(CACHE)/python/bin/python
UNIT_TESTS := $(or $(TEST:%=%_test),$(basename $(notdir $(wildcard tests/unit/*_test.c))))
SOFT_TESTS := $(filter soft_%,$(UNIT_TESTS))

ifneq ($(words $(CURDIR) $(CACHE)),2)
$(error kBuild cannot build with a space in "$(CURDIR)" or "$(CACHE)": use another folder)
endif

.PHONY: all windows install demo test unit soft wine bench lint format clean
.NOTPARALLEL:

all:
	@packaging/setup build
	@$(KMK)
	@mkdir -p out/share/berth && cp -au guest/. out/share/berth

windows:
	@packaging/setup build windows
	@$(KMK) KBUILD_TARGET=win

# `sudo make install` takes what the user built, rather than leave files of root's in out/.
install: $(if $(and $(SUDO_USER),$(wildcard out/bin/berthd)),,all)
	@packaging/setup images
	install -D -t "$(TARGET)/bin" out/bin/berth out/bin/berthd
	mkdir -p "$(TARGET)/share"
	cp -rT --remove-destination out/share/berth "$(TARGET)/share/berth"
	install -D -t "$(TARGET)/share/berth/runners" packaging/runners/*

demo: all
	@packaging/setup images
	@packaging/demo out/bin

test: all windows
	@packaging/setup images test python
	@$(KMK) BENCH=1
	@$(KMK) KBUILD_TYPE=debug
	@$(KMK) SOFT_TESTS="$(SOFT_TESTS)"
	@$(PYTHON) tests/run.py $(UNIT_TESTS:%=out/linux-debug/bin/%) $(SOFT_TESTS:%=out/tests/release_%) \
		out/win-release/bin/*_test.exe tests/system

unit:
	@packaging/setup build test
	@$(KMK) KBUILD_TYPE=debug $(UNIT_TESTS)
	@set -e; for test in $(UNIT_TESTS); do out/linux-debug/bin/$$test; done

soft:
	@packaging/setup build test
	@$(KMK) SOFT_TESTS="$(SOFT_TESTS)" $(SOFT_TESTS:%=release_%)
	@set -e; for test in $(SOFT_TESTS); do out/tests/release_$$test; done

wine: windows
	@python3 tests/run.py out/win-release/bin/$(or $(TEST),*)_test.exe

bench: all
	@packaging/setup images test bench python
	@$(KMK) BENCH=1
	@$(PYTHON) -m tests.bench $(ARGS)

lint:
	@packaging/setup build lint python
	@$(KMK) dependencies
	@.ci/lint $(FILES)

format:
	@packaging/setup lint python
	@.ci/lint --fix $(FILES)

clean:
	rm -rf out
