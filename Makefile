# Everything lands under target/. The tests and the demo use the debug host, which builds in about half the time.

CARGO := cargo
WASM := wasm32-wasip2
PLUGINS := ingress-routes lazy-policy
export CARGO_TARGET_DIR := $(CURDIR)/target

.PHONY: build test demo chaos bench soak lint plugins test-modules wasm-target
.NOTPARALLEL:

## The host in target/release/oarlock, and every example in target/plugins/NAME.wasm.
build: plugins
	$(CARGO) build --locked --release

## Every test. TEST=word runs only those whose name has that word.
test: plugins test-modules
	$(CARGO) test --locked -- --test-threads 3 $(TEST)

## One host with two ingress classes, on a throwaway control plane. KEEP=1 leaves them up until Ctrl-C.
demo: plugins target/test-modules/ingress-routes-count.wasm
	$(CARGO) build --locked --bins --example demo
	target/debug/examples/demo $(if $(filter-out 0,$(KEEP)),--keep)

## The chaos run of `make test`, for longer and on the release host.
SEEDS := 1
SECONDS := 120
chaos: plugins test-modules
	for seed in $(SEEDS); do OARLOCK_CHAOS_SEED=$$seed OARLOCK_CHAOS_SECONDS=$(SECONDS) \
		$(CARGO) test --locked --release --test e2e -- --nocapture chaos:: || exit 1; done

## Failover times, and what a misbehaving plugin costs its neighbour.
bench: plugins test-modules
	$(CARGO) bench --locked --bench measure -- failover neighbours

## 500 swaps in 20 minutes. Fails if memory, threads or file descriptors grow.
soak: plugins test-modules
	$(CARGO) bench --locked --bench measure -- soak

lint: wasm-target
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(CARGO) clippy --locked --target $(WASM) --all-features $(addprefix -p ,$(PLUGINS) puppet) -- -D warnings

plugins: $(PLUGINS:%=target/plugins/%.wasm)

test-modules: $(addprefix target/test-modules/,ingress-routes-count.wasm puppet.wasm puppet-classes.wasm)

# $(call module,FILE,FOLDER,FEATURES). Builds of one package share a file name, so make decides which are current.
define module
$(1): $(shell find $(2) sdk wit -type f) Cargo.toml Cargo.lock | wasm-target
	$(CARGO) build --locked --profile guest --target $(WASM) -p $(notdir $(2)) $(3:%=--features %)
	@mkdir -p $(dir $(1))
	cp target/$(WASM)/guest/$(subst -,_,$(notdir $(2))).wasm $(1)
endef
$(foreach name,$(PLUGINS),$(eval $(call module,target/plugins/$(name).wasm,examples/$(name))))
$(eval $(call module,target/test-modules/ingress-routes-count.wasm,examples/ingress-routes,count))
$(eval $(call module,target/test-modules/puppet.wasm,host/tests/puppet))
$(eval $(call module,target/test-modules/puppet-classes.wasm,host/tests/puppet,classes))

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || { \
		echo "Fetching Rust's $(WASM) target, once."; \
		rustup target add $(WASM) || { echo "Install Rust's $(WASM) target the way you installed Rust." >&2; exit 1; }; }
