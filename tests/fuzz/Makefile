# Memory safety. Run these from the project's root, with `make -f tests/fuzz/Makefile`:
#
#   sanitize   runs tests on a core, and on CPU kernels, built with ASan and UBSan (needs gcc)
#   fuzz-ptx   fuzzes the simulator, for SECONDS (needs clang)
#   fuzz-ir    fuzzes the IR's parser, verifier and printer
PYTHON ?= python3
SECONDS ?= 600
TESTS ?= tests/fuzz tests/core tests/simulator tests/test_examples.py

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS := -std=c11 -g1 -fPIC -ffp-contract=off -pthread -D_GNU_SOURCE -DTILEWRIGHT_SANITIZE -Icsrc -MMD -MP
INCLUDES := $(shell $(PYTHON) -c 'import numpy, sysconfig; \
	print("-isystem", numpy.get_include(), "-isystem", sysconfig.get_path("include"))')
SOURCES := $(shell find csrc -name '*.c')
sources_in = $(filter $(patsubst %,csrc/%/%,$(1)),$(SOURCES))
PTX_FUZZER := tests/fuzz/ptx_fuzzer.c $(call sources_in,base sim) \
	csrc/target/target.c csrc/target/features.c csrc/runtime/host_api.c csrc/runtime/system.c
IR_FUZZER := tests/fuzz/ir_fuzzer.c $(call sources_in,base algebra ir)

.PHONY: sanitize fuzz-ptx fuzz-ir

sanitize: build/sanitize/_core.so build/sanitize/ptx_fuzzer.so build/sanitize/ir_fuzzer.so
	rm -rf build/sanitize/tilewright
	cp -r python/tilewright build/sanitize/
	rm -f build/sanitize/tilewright/*.so
	cp $< build/sanitize/tilewright/
	ln -s $(CURDIR)/csrc build/sanitize/tilewright/_export/
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libubsan.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONPATH=build/sanitize \
	CC="env -u LD_PRELOAD gcc $(SANITIZERS)" $(PYTHON) -m pytest -q --capture=sys $(TESTS)

build/sanitize/_core.so: $(SOURCES:%.c=build/sanitize/%.o)
	gcc -shared $(SANITIZERS) -o $@ $^ -pthread -lm -ldl

# Only linked, so that a change which breaks a fuzzer is noticed without clang.
build/sanitize/ptx_fuzzer.so: $(PTX_FUZZER:%.c=build/sanitize/%.o)
build/sanitize/ir_fuzzer.so: $(IR_FUZZER:%.c=build/sanitize/%.o)
build/sanitize/ptx_fuzzer.so build/sanitize/ir_fuzzer.so:
	gcc -shared $(SANITIZERS) -Wl,-z,defs -o $@ $^ -pthread -lm

build/sanitize/%.o: %.c
	@mkdir -p $(@D)
	@gcc $(FLAGS) -Og $(SANITIZERS) $(INCLUDES) -c $< -o $@

fuzz-ptx fuzz-ir: fuzz-%: build/fuzz/%_fuzzer
	mkdir -p build/fuzz/$*_corpus
	$(PYTHON) tests/fuzz/seeds.py $* build/fuzz/$*_corpus build/fuzz/$*.dict
	$< -max_total_time=$(SECONDS) -max_len=32768 -dict=build/fuzz/$*.dict -timeout=20 \
		-artifact_prefix=build/fuzz/ build/fuzz/$*_corpus

build/fuzz/ptx_fuzzer: $(PTX_FUZZER:%.c=build/fuzz/%.o)
build/fuzz/ir_fuzzer: $(IR_FUZZER:%.c=build/fuzz/%.o)
build/fuzz/ptx_fuzzer build/fuzz/ir_fuzzer:
	clang $(SANITIZERS) -fsanitize=fuzzer -o $@ $^ -pthread -lm

# Adding zero to a null pointer, as a loop over an empty list does, is not worth a report.
build/fuzz/%.o: %.c
	@mkdir -p $(@D)
	@clang $(FLAGS) -O1 $(SANITIZERS) -fno-sanitize=pointer-overflow -fsanitize=fuzzer-no-link -c $< -o $@

-include $(wildcard $(foreach build,sanitize fuzz,$(SOURCES:%.c=build/$(build)/%.d)))
