# Everything lands under target/. The tests and the demo use the debug host, which builds in about half the time.

CARGO := cargo
WASM := wasm32-wasip2
DEPLOYED := ingress-to-gateway reloader replicator
PLUGINS := $(DEPLOYED) cronjob ingress-routes lazy-policy registrar sample-controller valkey
GO_PEER := host/benches/peers/go
KUBELET := host/tests/kubelet
PYTHON := target/python
# Prints a Python that mypy and venv can use. Only the example's rules run it: on macOS even python3 may be just an installer.
FIND_PYTHON := for name in python3 python3.14 python3.13 python3.12 python3.11 python3.10; do \
	$$name -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && echo $$name && break; done
NEEDS_PYTHON := the Python example needs Python 3.10 or later, with venv
# Keeps this machine's folders out of the modules, under the names that `oarlock build` gives them.
RUST_SOURCE = $(shell rustc --print sysroot)/lib/rustlib/src/rust=/rustc/$(shell rustc -vV | sed -n 's/^commit-hash: //p')
REMAP = $(addprefix --remap-path-prefix=,$(CURDIR)=. $(or $(CARGO_HOME),$(HOME)/.cargo)=/cargo $(RUST_SOURCE))
GUEST_ENV = CARGO_INCREMENTAL=0 $(if $(RUSTFLAGS),RUSTFLAGS,CARGO_TARGET_WASM32_WASIP2_RUSTFLAGS)='$(REMAP) $(RUSTFLAGS)'
export CARGO_TARGET_DIR := $(CURDIR)/target
export PATH := $(PATH):$(CURDIR)/target/tools/bin

.PHONY: build dist test quick demo chaos bench soak lint lint-go go-or-skip go-test-programs plugins python-example python-example-or-skip test-modules wasm-target
.NOTPARALLEL:

## The host in target/release/oarlock, and every plugin and Rust example in target/plugins/NAME.wasm.
build: plugins
	$(CARGO) build --locked --release

## The host with its manual, in one archive. The profile `dist` takes over twice as long to build, and runs faster.
DIST = oarlock-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$(shell rustc --print host-tuple)
dist:
	$(CARGO) build --locked --profile dist
	rm -rf target/archive && mkdir -p target/archive/$(DIST)
	cp -R target/dist/oarlock CHANGELOG.md LICENSE README.md deploy docs examples plugins sdk wit target/archive/$(DIST)
	tar -C target/archive -czf target/archive/$(DIST).tar.gz $(DIST)
	@echo target/archive/$(DIST).tar.gz

## Every test. TEST=word runs only those whose name has that word. Most of them mostly wait, so many run at once.
THREADS := 8
test: plugins test-modules python-example-or-skip go-or-skip
	$(CARGO) test --locked $(addprefix -p ,annotations cronjob valkey $(DEPLOYED)) -- $(TEST)
	$(CARGO) test --locked -- --test-threads $(THREADS) $(TEST)

## The tests that need no control plane and no module: those of the core, the SDK and the plugins.
quick:
	$(CARGO) test --locked $(addprefix -p ,oarlock-core oarlock-sdk annotations cronjob valkey $(DEPLOYED)) -- $(TEST)

## One host with two ingress classes, on a throwaway control plane. KEEP=1 leaves them up until Ctrl-C.
demo: target/plugins/ingress-routes.wasm target/test-modules/ingress-routes-count.wasm
	$(CARGO) build --locked --bins --example demo
	target/debug/examples/demo $(if $(filter-out 0,$(KEEP)),--keep)

## The chaos run of `make test`, for longer and on the release host.
SEEDS := 1
SECONDS := 120
chaos: plugins test-modules
	for seed in $(SEEDS); do OARLOCK_CHAOS_SEED=$$seed OARLOCK_CHAOS_SECONDS=$(SECONDS) \
		$(CARGO) test --locked --release --test e2e -- --nocapture chaos:: || exit 1; done

## The host beside native operators, in RUNS rounds; then failover, a rollout, a misbehaving neighbour, plugins/, webhooks
## and Go modules. Those with controller-runtime as a peer need Go.
BENCH := peers scale fleet busy shards failover rollout neighbours plugins ingresses webhooks go
bench: plugins test-modules $(if $(filter go,$(BENCH)),target/go-operators/generated)
	$(if $(filter webhooks,$(BENCH)),go build -C $(GO_PEER) -o $(CURDIR)/target/peers/controller-runtime-webhook .)
	$(if $(filter peers,$(BENCH)),go build -C $(GO_PEER) -o $(CURDIR)/target/peers/controller-runtime-routes ./routes)
	$(CARGO) build --locked --profile dist -p kube-peers
	$(CARGO) bench --locked --profile dist --bench measure -- $(BENCH)

target/go-operators/generated: host/benches/peers/go-operators
	$< $(CURDIR)/$(@D) && touch $@

## 500 swaps in 20 minutes. Fails if memory, threads or file descriptors grow.
soak: plugins test-modules
	$(CARGO) bench --locked --profile dist --bench measure -- soak

lint: wasm-target $(PYTHON)/ready
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --all-targets $(addprefix -p ,oarlock oarlock-core oarlock-sdk kube-peers) -- -D warnings
	$(CARGO) clippy --locked --target $(WASM) --all-features $(addprefix -p ,$(PLUGINS) puppet oarlock-sdk) -- -D warnings
	$(CARGO) clippy --locked --all-targets $(addprefix -p ,oarlock-template annotations cronjob valkey $(DEPLOYED)) -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --no-deps -p oarlock-sdk
	$(PYTHON)/bin/ruff format --no-cache --check examples/python
	$(PYTHON)/bin/ruff check --no-cache examples/python
	rm -rf $(PYTHON)/bindings && $(PYTHON)/bin/componentize-py -d wit -w module bindings $(PYTHON)/bindings
	MYPYPATH=$(PYTHON)/bindings $(PYTHON)/bin/mypy --config-file examples/python/pyproject.toml --cache-dir $(PYTHON)/mypy examples/python

## The Go code, which only those who change it need to check.
STATICCHECK := v0.7.0
lint-go:
	test -z "$$(gofmt -l $(GO_PEER) $(KUBELET) sdk/go)"
	go vet -C $(GO_PEER) ./...
	go vet -C $(KUBELET) .
	go vet -C sdk/go ./...
	GOOS=wasip1 GOARCH=wasm go vet -C sdk/go ./oarlock
	GOBIN=$(CURDIR)/target/go-tools go install honnef.co/go/tools/cmd/staticcheck@$(STATICCHECK)
	for folder in $(GO_PEER) $(KUBELET) sdk/go; do (cd $$folder && $(CURDIR)/target/go-tools/staticcheck ./...) || exit 1; done
	cd sdk/go && GOOS=wasip1 GOARCH=wasm $(CURDIR)/target/go-tools/staticcheck ./oarlock

go-or-skip:
	@if [ -n "$$CI$$(command -v go)" ]; then $(MAKE) -s go-test-programs; \
		else echo "SKIPPED: the tests of Go operators, pods/exec and pods/log need Go." >&2; fi

go-test-programs: target/go-projects/generated
	go build -C $(KUBELET) -o $(CURDIR)/target/test-modules/kubelet .
	go test -C sdk/go ./tool

target/go-projects/generated: host/tests/scaffold $(shell find sdk/go/conformance sdk/go/go.mod -type f)
	host/tests/scaffold $(CURDIR)/$(@D) && touch $@

plugins: $(PLUGINS:%=target/plugins/%.wasm)

## examples/python, in target/plugins/python-templates.wasm.
python-example: target/plugins/python-templates.wasm

python-example-or-skip:
	@if [ -n "$$CI$$($(FIND_PYTHON))" ]; then $(MAKE) -s python-example; else echo "SKIPPED: $(NEEDS_PYTHON)." >&2; fi

$(PYTHON)/ready: examples/python/requirements.txt
	@python=$$($(FIND_PYTHON)); [ -n "$$python" ] || { echo "error: $(NEEDS_PYTHON)." >&2; exit 1; }; \
		echo "Installing componentize-py, ruff and mypy into $(PYTHON), once."; $$python -m venv --clear $(PYTHON)
	$(PYTHON)/bin/pip install --quiet --disable-pip-version-check -r $< && touch $@

# From a copy, because the build leaves Python's caches beside the source.
target/plugins/python-templates.wasm: $(wildcard examples/python/*.py) wit/reconcile.wit $(PYTHON)/ready
	rm -rf $(PYTHON)/app && mkdir -p $(PYTHON)/app $(@D) && cp examples/python/*.py $(PYTHON)/app
	$(PYTHON)/bin/componentize-py -d wit -w module componentize -p $(PYTHON)/app app -o $@

test-modules: $(addprefix target/test-modules/,ingress-routes-count.wasm puppet.wasm puppet-classes.wasm)

# $(call module,FILE,FOLDER,FEATURES). Builds of one package share a file name, so make decides which are current.
define module
$(1): $(shell find $(2) plugins/annotations sdk/src sdk/Cargo.toml wit -type f -not -path "*/testing/*") Cargo.toml Cargo.lock | wasm-target
	$$(GUEST_ENV) $(CARGO) build --locked --profile guest --target $(WASM) -p $(notdir $(2)) $(3:%=--features %)
	@mkdir -p $(dir $(1))
	cp target/$(WASM)/guest/$(subst -,_,$(notdir $(2))).wasm $(1)
endef
$(foreach name,$(PLUGINS),$(eval $(call module,target/plugins/$(name).wasm,$(wildcard plugins/$(name) examples/$(name)))))
$(eval $(call module,target/test-modules/ingress-routes-count.wasm,examples/ingress-routes,count))
$(eval $(call module,target/test-modules/puppet.wasm,host/tests/puppet))
$(eval $(call module,target/test-modules/puppet-classes.wasm,host/tests/puppet,classes))

# Fat LTO makes one huge function of the decoding of a pod, which then takes four times the memory to compile.
target/plugins/lazy-policy.wasm target/plugins/sample-controller.wasm: export CARGO_PROFILE_GUEST_LTO := thin

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || { \
		echo "Fetching Rust's $(WASM) target, once."; \
		rustup target add $(WASM) || { echo "Install Rust's $(WASM) target the way you installed Rust." >&2; exit 1; }; }
