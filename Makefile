# The front door; docs/building.md describes each target. kBuild does the compiling.

PREFIX ?= /usr/local
JOBS ?= $(shell nproc)

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth
KMK := MAKEFLAGS= kmk -f Makefile.kmk -j$(JOBS) --no-print-directory KBUILD_QUIET=1
PYTHON := $(CACHE)/python/bin/python
WINE := WINEPREFIX=$(CACHE)/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=
UNIT_TESTS := $(or $(TEST:%=%_test),$(basename $(notdir $(wildcard tests/unit/*_test.c))))

.PHONY: all windows install demo test unit wine bench lint format clean
.NOTPARALLEL:

all:
	@packaging/setup build
	@$(KMK)
	@mkdir -p out/share/berth && cp -au guest/. out/share/berth

windows:
	@packaging/setup build windows
	@$(KMK) KBUILD_TARGET=win

install: all
	@packaging/setup images
	install -D -t "$(DESTDIR)$(PREFIX)/bin" out/bin/berth out/bin/berthd
	mkdir -p "$(DESTDIR)$(PREFIX)/share"
	cp -rT --remove-destination out/share/berth "$(DESTDIR)$(PREFIX)/share/berth"

demo: all
	@packaging/setup images
	@packaging/demo out/bin

test: all windows
	@packaging/setup images test python
	@$(KMK) KBUILD_TYPE=debug
	@$(WINE) $(PYTHON) tests/run.py $(UNIT_TESTS:%=out/linux-debug/bin/%) out/win-release/bin/*.exe tests

unit:
	@packaging/setup build test
	@$(KMK) KBUILD_TYPE=debug $(UNIT_TESTS)
	@set -e; for test in $(UNIT_TESTS); do out/linux-debug/bin/$$test; done

wine: windows
	@$(WINE) python3 tests/run.py out/win-release/bin/$(or $(TEST),*)_test.exe

bench: all
	@packaging/setup images test python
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
