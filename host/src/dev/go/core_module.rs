//! Rewrites what the Go linker has made, so that it compiles quickly and can start from a snapshot of its memory.

use std::collections::HashMap;
use std::num::TryFromIntError;

use anyhow::{Context as _, bail, ensure};
use wasm_encoder::reencode::{Error, Reencode, RoundtripReencoder};
use wasm_encoder::{
    BlockType, CodeSection, DataCountSection, DataSection, ElementSection, ExportKind, ExportSection, Function,
    FunctionSection, InstructionSink, MemArg, Module, RawSection, TypeSection, ValType,
};
use wasmparser::{DataKind, KnownCustom, Name, Operator, Parser, Payload, TypeRef};

use super::functions::Functions;

const PAGE: usize = 1 << 16;
/// Go leaves the memory from here unused for 4 KiB.
const SAVED_GLOBALS: u64 = 4096;
const RETURNED_LIST: u16 = 4096 + 128;
const MEMORY_EXPORT: &str = "oarlock:reconcile/snapshots@0.1.0#memory";
#[derive(Default)]
struct Linked<'a> {
    functions: Functions<'a>,
    globals: Vec<ValType>,
    pages: u64,
    initialize: u32,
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
                        linked.functions.imported += u32::from(matches!(import?.ty, TypeRef::Func(_)));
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
                Payload::CodeSectionEntry(body) => linked.functions.bodies.push(body),
                Payload::DataSection(segments) => segments.into_iter().try_for_each(|it| linked.add_segment(&it?))?,
                Payload::CustomSection(section) => {
                    let KnownCustom::Name(subsections) = section.as_known() else { continue };
                    for subsection in subsections {
                        if let Name::Function(names) = subsection? {
                            linked.functions.names =
                                names.into_iter().flatten().map(|it| (it.index, it.name)).collect();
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

    /// It ends with the new `_initialize`, and the export that returns the memory.
    fn code(&self, renumbering: &mut Renumbering) -> anyhow::Result<CodeSection> {
        let mut code = CodeSection::new();
        for (index, body) in (self.functions.imported..).zip(&self.functions.bodies) {
            if renumbering.keeps(index) {
                renumbering.parse_function_body(&mut code, body.clone())?;
            }
        }
        let (pages, length) = (i32::try_from(self.pages)?, i32::try_from(self.data.len())?);
        let initialize = renumbering.function_index(self.initialize)?;
        code.function(&function(|sink| self.initialize_or_resume(sink, pages, length, initialize)));
        code.function(&function(|sink| self.return_memory(sink)));
        Ok(code)
    }

    fn saved_globals(&self) -> impl Iterator<Item = (u32, MemArg, bool)> {
        let saved =
            |(index, kind): (u32, &ValType)| (index, at(SAVED_GLOBALS + 8 * u64::from(index)), *kind == ValType::I64);
        (0..).zip(&self.globals).map(saved)
    }

    fn initialize_or_resume(&self, sink: &mut InstructionSink, pages: i32, data_length: i32, initialize: u32) {
        sink.memory_size(0).if_(BlockType::Empty);
        for (index, address, is_wide) in self.saved_globals() {
            sink.i32_const(0);
            if is_wide { sink.i64_load(address) } else { sink.i32_load(address) }.global_set(index);
        }
        sink.else_().i32_const(pages).memory_grow(0).drop();
        sink.i32_const(0).i32_const(0).i32_const(data_length).memory_init(0, 0).call(initialize).end();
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
            .i32_store(at((RETURNED_LIST + 4).into()));
        sink.i32_const(RETURNED_LIST.into());
    }
}

/// Go calls through the table by places that are in its data, so those stay as they are.
struct Renumbering {
    replacements: HashMap<u32, u32>,
    /// The functions that go, in order.
    gone: Vec<u32>,
}

impl Renumbering {
    fn new(replacements: HashMap<u32, u32>) -> Self {
        let mut gone: Vec<u32> = replacements.keys().copied().collect();
        gone.sort_unstable();
        Self { replacements, gone }
    }

    fn keeps(&self, index: u32) -> bool {
        !self.replacements.contains_key(&index)
    }
}

impl Reencode for Renumbering {
    type Error = TryFromIntError;

    fn function_index(&mut self, index: u32) -> Result<u32, Error<Self::Error>> {
        let index = self.replacements.get(&index).copied().unwrap_or(index);
        Ok(index - u32::try_from(self.gone.partition_point(|gone| *gone < index)).map_err(Error::UserError)?)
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
    ensure!(linked.data.iter().take(8192).all(|byte| *byte == 0), "this Go lays its memory out in a new way");
    let (imported, mut renumbering) = (linked.functions.imported, Renumbering::new(linked.functions.replacements()?));
    let first_added = renumbering.function_index(imported + u32::try_from(linked.functions.bodies.len())?)?;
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
                for (_, kind) in (imported..).zip(section).filter(|(index, _)| renumbering.keeps(*index)) {
                    functions.function(kind?);
                }
                module.section(functions.function(first_added_type).function(first_added_type + 1));
            }
            Payload::ExportSection(section) => {
                let mut exports = ExportSection::new();
                for export in section {
                    let export = export?;
                    let is_replaced = export.name == "_initialize";
                    let index = if is_replaced {
                        first_added
                    } else {
                        renumbering.external_index(export.kind, export.index)?
                    };
                    exports.export(export.name, RoundtripReencoder.export_kind(export.kind)?, index);
                }
                module.section(exports.export(MEMORY_EXPORT, ExportKind::Func, first_added + 1));
            }
            Payload::ElementSection(section) => {
                let mut elements = ElementSection::new();
                renumbering.parse_element_section(&mut elements, section)?;
                module.section(&elements);
            }
            Payload::CodeSectionStart { .. } => {
                _ = module.section(&DataCountSection { count: 1 }).section(&linked.code(&mut renumbering)?);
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
