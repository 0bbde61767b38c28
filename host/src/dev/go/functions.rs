//! Which of a linked Go module's functions are replaced by the SDK's. The compiler's time and memory grow with their number.

use std::collections::HashMap;

use anyhow::Context as _;
use wasmparser::{FunctionBody, Operator};

/// Functions of libraries, by the linker's names, and those of the SDK that run in their place. Go passes arguments and
/// results in memory, so a function of the same signature can stand in.
const REPLACED: [(&str, &str); 5] = [
    ("k8s.io_client_go_tools_remotecommand.NewSPDYExecutor", "newSPDYExecutor"),
    ("k8s.io_client_go_tools_remotecommand.NewWebSocketExecutor", "newWebSocketExecutor"),
    ("sigs.k8s.io_controller_runtime_pkg_cache.New", "newCache"),
    ("sigs.k8s.io_controller_runtime_pkg_client_config.GetConfigWithContext", "configOfContext"),
    ("k8s.io_client_go_rest.InClusterConfig", "inClusterConfig"),
];

const API_PACKAGES: [&str; 3] =
    ["k8s.io_api_", "k8s.io_apiextensions_apiserver_pkg_apis_", "k8s.io_apimachinery_pkg_apis_"];
/// These are a third of the code, and the host speaks only JSON.
const PROTOBUF_METHODS: [&str; 6] =
    [".Marshal", ".MarshalTo", ".MarshalToSizedBuffer", ".Unmarshal", ".Size", ".Reset"];

#[derive(Default)]
pub struct Functions<'a> {
    pub imported: u32,
    pub bodies: Vec<FunctionBody<'a>>,
    pub names: HashMap<u32, &'a str>,
}

impl Functions<'_> {
    fn of_sdk(&self, name: &str) -> anyhow::Result<u32> {
        let ending = format!("_cmd_oarlock_sdk.{name}");
        let found = self.names.iter().find(|(_, own)| own.ends_with(&ending));
        Ok(*found.context("the entry point must import the project's copy of the SDK")?.0)
    }

    /// Each function that goes, with the one that takes its place. A protobuf method stays if something calls it directly.
    pub fn replacements(&self) -> anyhow::Result<HashMap<u32, u32>> {
        let (panics, keeps_protobuf) = (self.of_sdk("calledRemovedMethod")?, self.of_sdk("KeepProtobuf").is_ok());
        let is_protobuf = |name: &str| {
            API_PACKAGES.iter().any(|package| name.starts_with(package))
                && PROTOBUF_METHODS.iter().any(|method| name.ends_with(method))
        };
        let removable = self.names.iter().filter(|(_, name)| !keeps_protobuf && is_protobuf(name));
        let mut replaced: HashMap<u32, u32> = removable.map(|(index, _)| (*index, panics)).collect();
        let mut callers: Vec<u32> =
            (self.imported..).take(self.bodies.len()).filter(|it| !replaced.contains_key(it)).collect();
        while let Some(caller) = callers.pop() {
            for operator in self.bodies[(caller - self.imported) as usize].get_operators_reader()? {
                if let Operator::Call { function_index } = operator?
                    && replaced.remove(&function_index).is_some()
                {
                    callers.push(function_index);
                }
            }
        }
        for (index, name) in &self.names {
            if let Some((_, own)) = REPLACED.iter().find(|(other, _)| other == name) {
                replaced.insert(*index, self.of_sdk(own)?);
            }
        }
        Ok(replaced)
    }
}
