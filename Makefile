# The front door; docs/building.md describes each target. kBuild does the compiling.

JOBS ?= $(shell nproc)
KMK := MAKEFLAGS= kmk -f Makefile.kmk -j$(JOBS) --no-print-directory KBUILD_QUIET=1
UNIT_TESTS := $(addsuffix _test,$(TEST))

.PHONY: all unit lint format clean

all:
	@$(KMK)
	@mkdir -p out/share/berth && cp -au guest/. out/share/berth

unit:
	@$(KMK) KBUILD_TYPE=debug $(UNIT_TESTS)
	@set -e; for test in $(or $(UNIT_TESTS),$(basename $(notdir $(wildcard tests/unit/*_test.c)))); \
		do out/linux-debug/bin/$$test; done

lint:
	@.ci/lint $(FILES)

format:
	@.ci/lint --fix $(FILES)

clean:
	rm -rf out
