//! Makes a component of a core module for WASI preview 1. It takes its memory from the host, as `snapshots` says.

use anyhow::{Context as _, anyhow};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasm_encoder::reencode::{Error, Reencode, ReencodeComponent, RoundtripReencoder, component_utils};
use wasm_encoder::{
    Component, ComponentImportSection, ComponentSectionId, ComponentTypeRef, CoreTypeSection, EntityType,
    ImportSection, InstanceSection, MemoryType, Module, ModuleArg, ModuleType, RawSection,
};
use wasmparser::{CustomSectionReader, Instance, Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

use super::core_module::copy_section;
use crate::dev::FILES;
use crate::wasm::IMAGE_IMPORT;

const WIT: &str = "wit/reconcile.wit";
const WORLD: &str = "go-module";
const MEMORY: EntityType =
    EntityType::Memory(MemoryType { minimum: 0, maximum: None, memory64: false, shared: false, page_size_log2: None });

pub fn encode(mut module: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let (_, text) = FILES.iter().find(|(path, _)| *path == WIT).context("this binary lacks the WIT file")?;
    let mut resolve = Resolve::new();
    let package = resolve.push_str(WIT, text)?;
    let world = resolve.select_world(&[package], Some(WORLD))?;
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)?;
    let mut encoder = ComponentEncoder::default();
    encoder.module(&module)?.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?;
    let plain = encoder.encode()?;

    let (mut component, mut types, mut image) = (Component::new(), CoreTypeSection::new(), ModuleType::new());
    types.ty().module(image.export("memory", MEMORY));
    component.section(&types);
    component.section(ComponentImportSection::new().import(IMAGE_IMPORT, ComponentTypeRef::Module(0)));
    component.section(InstanceSection::new().instantiate::<_, &str>(0, []));
    AfterImage { has_met_main: false }
        .parse_component(&mut component, Parser::new(0), &plain)
        .map_err(|error| anyhow!("{error}"))?;
    Ok(component.finish())
}

/// Copies a component into one whose first core module and instance are the image.
struct AfterImage {
    has_met_main: bool,
}

type Copied = Result<(), Error<anyhow::Error>>;

impl Reencode for AfterImage {
    type Error = anyhow::Error;
}

impl ReencodeComponent for AfterImage {
    fn module_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn instance_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn parse_instance(&mut self, instances: &mut InstanceSection, instance: Instance<'_>) -> Copied {
        let Instance::Instantiate { module_index: 0, args } = instance else {
            return component_utils::parse_instance(self, instances, instance);
        };
        let given = args.iter().map(|argument| (argument.name, ModuleArg::Instance(argument.index + 1)));
        instances.instantiate(1, given.chain([(IMAGE_IMPORT, ModuleArg::Instance(0))]).collect::<Vec<_>>());
        Ok(())
    }

    fn parse_component_submodule(&mut self, component: &mut Component, _: Parser, module: &[u8]) -> Copied {
        let is_main = !std::mem::replace(&mut self.has_met_main, true);
        let data = if is_main { &importing_memory(module).map_err(Error::UserError)? } else { module };
        component.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data });
        Ok(())
    }

    fn parse_component_custom_section(&mut self, _: &mut Component, _: CustomSectionReader<'_>) -> Copied {
        Ok(())
    }
}

fn importing_memory(original: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut module = Module::new();
    for payload in Parser::new(0).parse_all(original) {
        match payload? {
            Payload::ImportSection(section) => {
                let mut imports = ImportSection::new();
                RoundtripReencoder.parse_import_section(&mut imports, section)?;
                module.section(imports.import(IMAGE_IMPORT, "memory", MEMORY));
            }
            Payload::MemorySection(_) => {}
            other => copy_section(&other, original, &mut module)?,
        }
    }
    Ok(module.finish())
}
