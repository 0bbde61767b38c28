//! Rewrites what the Go linker has made, so that it compiles quickly and can start from a snapshot of its memory.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, bail, ensure};
use wasm_encoder::reencode::{Reencode as _, RoundtripReencoder};
use wasm_encoder::{
    BlockType, CodeSection, DataCountSection, DataSection, ExportKind, ExportSection, Function, FunctionSection,
    InstructionSink, MemArg, Module, RawSection, TypeSection, ValType,
};
use wasmparser::{DataKind, FunctionBody, KnownCustom, Name, Operator, Parser, Payload, TypeRef};

const PAGE: usize = 1 << 16;
/// Go leaves the memory from here unused for 4 KiB.
const SAVED: u64 = 4096;
const SAVED_GLOBALS: u64 = SAVED + 8;
const RETURNED_LIST: u64 = SAVED + 128;
/// The SDK reads this too.
const REMOVED_METHOD: u64 = SAVED + 256;
/// The place in the table of Go's first function.
const TABLE_START: u32 = 0x1000;
const MEMORY_EXPORT: &str = "oarlock:reconcile/snapshots@0.1.0#memory";
/// Functions of libraries, by the linker's names, and those of the SDK that run in their place.
const REPLACED: [(&str, &str); 3] = [
    ("sigs.k8s.io_controller_runtime_pkg_cache.New", "newCache"),
    ("sigs.k8s.io_controller_runtime_pkg_client_config.GetConfigWithContext", "configOfContext"),
    ("k8s.io_client_go_rest.InClusterConfig", "inClusterConfig"),
];

#[derive(Default)]
struct Linked<'a> {
    imported: u32,
    globals: Vec<ValType>,
    pages: u64,
    initialize: u32,
    bodies: Vec<FunctionBody<'a>>,
    names: HashMap<u32, &'a str>,
    /// All of Go's many segments as one, from address 0.
    data: Vec<u8>,
}

impl<'a> Linked<'a> {
    fn read(module: &'a [u8]) -> anyhow::Result<Self> {
        let mut linked = Self::default();
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        linked.imported += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                    }
                }
                Payload::MemorySection(memories) => {
                    linked.pages = memories.into_iter().next().context("the module has no memory")??.initial;
                }
                Payload::GlobalSection(globals) => {
                    for global in globals {
                        linked.globals.push(RoundtripReencoder.val_type(global?.ty.content_type)?);
                    }
                }
                Payload::ExportSection(exports) => {
                    let found = exports.into_iter().flatten().find(|export| export.name == "_initialize");
                    linked.initialize = found.context("the module has no _initialize")?.index;
                }
                Payload::CodeSectionEntry(body) => linked.bodies.push(body),
                Payload::DataSection(segments) => segments.into_iter().try_for_each(|it| linked.add_segment(&it?))?,
                Payload::CustomSection(section) => {
                    let KnownCustom::Name(subsections) = section.as_known() else { continue };
                    for subsection in subsections {
                        if let Name::Function(names) = subsection? {
                            linked.names = names.into_iter().flatten().map(|it| (it.index, it.name)).collect();
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(linked)
    }

    fn add_segment(&mut self, segment: &wasmparser::Data) -> anyhow::Result<()> {
        let DataKind::Active { offset_expr, .. } = &segment.kind else { bail!("the module has passive data") };
        let Operator::I32Const { value } = offset_expr.get_operators_reader().read()? else {
            bail!("a data segment has no fixed address")
        };
        let start = usize::try_from(value)?;
        let end = start + segment.data.len();
        self.data.resize(end.max(self.data.len()), 0);
        self.data[start..end].copy_from_slice(segment.data);
        Ok(())
    }

    fn sdk_function(&self, name: &str) -> Option<u32> {
        let ending = format!("_cmd_oarlock_sdk.{name}");
        self.names.iter().find(|(_, own)| own.ends_with(&ending)).map(|(index, _)| *index)
    }

    /// The protobuf methods that nothing calls directly. They are a quarter of the code, and the host speaks only JSON.
    fn removable(&self) -> anyhow::Result<HashSet<u32>> {
        let is_protobuf = |name: &str| {
            ["k8s.io_api_", "k8s.io_apiextensions_apiserver_pkg_apis_"].iter().any(|package| name.starts_with(package))
                && [".Marshal", ".MarshalTo", ".MarshalToSizedBuffer", ".Unmarshal", ".Size"]
                    .iter()
                    .any(|method| name.ends_with(method))
        };
        if self.sdk_function("KeepProtobuf").is_some() {
            return Ok(HashSet::new());
        }
        let mut removed: HashSet<u32> =
            self.names.iter().filter(|(_, name)| is_protobuf(name)).map(|(index, _)| *index).collect();
        let mut callers: Vec<u32> =
            (self.imported..).take(self.bodies.len()).filter(|it| !removed.contains(it)).collect();
        while let Some(caller) = callers.pop() {
            for operator in self.bodies[(caller - self.imported) as usize].get_operators_reader()? {
                if let Operator::Call { function_index } = operator?
                    && removed.remove(&function_index)
                {
                    callers.push(function_index);
                }
            }
        }
        Ok(removed)
    }

    /// Each removed method has the SDK panic with its name. Two functions are added at the end.
    fn code(&self) -> anyhow::Result<CodeSection> {
        let handler = self.sdk_function("calledRemovedMethod");
        let handler = handler.context("the entry point must import the project's copy of the SDK")?;
        let (removed, mut code) = (self.removable()?, CodeSection::new());
        for (index, body) in (self.imported..).zip(&self.bodies) {
            if removed.contains(&index) {
                code.function(&function(|sink| {
                    let place = (TABLE_START + index - self.imported).cast_signed();
                    sink.i32_const(0).i32_const(place).i32_store(at(REMOVED_METHOD)).i32_const(0).call(handler);
                }));
            } else if let Some((_, own)) = REPLACED.iter().find(|(name, _)| self.names.get(&index) == Some(name)) {
                // Go passes arguments and results in memory, and resumes a call by the callee's own address.
                let own = self.sdk_function(own).context("the SDK lacks a function")?;
                code.function(&function(|sink| _ = sink.i32_const(0).call(own)));
            } else {
                code.raw(body.as_bytes());
            }
        }
        let (pages, length) = (i32::try_from(self.pages)?, i32::try_from(self.data.len())?);
        code.function(&function(|sink| self.initialize_or_resume(sink, pages, length)));
        code.function(&function(|sink| self.return_memory(sink)));
        Ok(code)
    }

    fn saved_globals(&self) -> impl Iterator<Item = (u32, MemArg, bool)> {
        let saved =
            |(index, kind): (u32, &ValType)| (index, at(SAVED_GLOBALS + 8 * u64::from(index)), *kind == ValType::I64);
        (0..).zip(&self.globals).map(saved)
    }

    fn initialize_or_resume(&self, sink: &mut InstructionSink, pages: i32, data_length: i32) {
        sink.memory_size(0).if_(BlockType::Empty);
        for (index, address, is_wide) in self.saved_globals() {
            sink.i32_const(0);
            if is_wide { sink.i64_load(address) } else { sink.i32_load(address) }.global_set(index);
        }
        sink.else_().i32_const(pages).memory_grow(0).drop();
        sink.i32_const(0).i32_const(0).i32_const(data_length).memory_init(0, 0).call(self.initialize).end();
    }

    fn return_memory(&self, sink: &mut InstructionSink) {
        for (index, address, is_wide) in self.saved_globals() {
            sink.i32_const(0).global_get(index);
            _ = if is_wide { sink.i64_store(address) } else { sink.i32_store(address) };
        }
        sink.i32_const(0)
            .memory_size(0)
            .i32_const(PAGE.ilog2().cast_signed())
            .i32_shl()
            .i32_store(at(RETURNED_LIST + 4));
        sink.i32_const(RETURNED_LIST as i32);
    }
}

fn at(offset: u64) -> MemArg {
    MemArg { offset, align: 0, memory_index: 0 }
}

fn function(write: impl FnOnce(&mut InstructionSink)) -> Function {
    let mut function = Function::new([]);
    write(&mut function.instructions());
    function.instructions().end();
    function
}

/// The result fills its memory itself, if that is empty. It has no names, because Go prints its own backtraces.
pub fn rewrite(original: &[u8]) -> anyhow::Result<Vec<u8>> {
    let linked = Linked::read(original)?;
    ensure!(
        linked.data.iter().take(2 * SAVED as usize).all(|byte| *byte == 0),
        "this Go lays its memory out in a new way"
    );
    let first_added = linked.imported + u32::try_from(linked.bodies.len())?;
    let (mut module, mut first_added_type) = (Module::new(), 0);
    for payload in Parser::new(0).parse_all(original) {
        match payload? {
            Payload::TypeSection(section) => {
                let mut types = TypeSection::new();
                RoundtripReencoder.parse_type_section(&mut types, section)?;
                first_added_type = types.len();
                types.ty().function([], []);
                types.ty().function([], [ValType::I32]);
                module.section(&types);
            }
            Payload::FunctionSection(section) => {
                let mut functions = FunctionSection::new();
                RoundtripReencoder.parse_function_section(&mut functions, section)?;
                module.section(functions.function(first_added_type).function(first_added_type + 1));
            }
            Payload::ExportSection(section) => {
                let mut exports = ExportSection::new();
                for export in section {
                    let export = export?;
                    let index = if export.name == "_initialize" { first_added } else { export.index };
                    exports.export(export.name, RoundtripReencoder.export_kind(export.kind)?, index);
                }
                module.section(exports.export(MEMORY_EXPORT, ExportKind::Func, first_added + 1));
            }
            Payload::CodeSectionStart { .. } => {
                _ = module.section(&DataCountSection { count: 1 }).section(&linked.code()?)
            }
            Payload::DataSection(_) => _ = module.section(DataSection::new().passive(linked.data.iter().copied())),
            Payload::CustomSection(_) => {}
            other => copy_section(&other, original, &mut module)?,
        }
    }
    Ok(module.finish())
}

pub fn copy_section(payload: &Payload, from: &[u8], to: &mut Module) -> anyhow::Result<()> {
    if let Some((id, range)) = payload.as_section() {
        to.section(&RawSection { id, data: &from[usize::try_from(range.start)?..usize::try_from(range.end)?] });
    }
    Ok(())
}
