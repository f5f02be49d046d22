//! Takes programs and maps out of the loaded object.

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::{Map, MapData, MapError};
use aya::programs::{Program, ProgramError};

use super::requirements;

/// Lets aya carry a type whose being plain data `bytemuck` has checked.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` asks at least as much as `aya::Pod` does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// `ALLOCTOP_WITHOUT` is a comma-separated list of `multi`, `cookies` and `fexit`, to do without those kernel features.
pub fn is_switched_off(feature: &str) -> bool {
    std::env::var("ALLOCTOP_WITHOUT").is_ok_and(|list| list.split(',').any(|item| item == feature))
}

pub fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?.try_into()?)
}

pub fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    Ok(ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?.try_into()?)
}

pub fn refused(name: &str) -> impl Fn(ProgramError) -> anyhow::Error {
    move |error| requirements::explain(&format!("load the program {name}"), error.into())
}

/// Another handle on a map that several parts use.
pub fn duplicate<M: TryFrom<Map, Error = MapError>>(ebpf: &Ebpf, name: &str) -> Result<M> {
    let (data, wrap): (_, fn(MapData) -> Map) = match ebpf.map(name) {
        Some(Map::Array(data)) => (data, Map::Array),
        Some(Map::HashMap(data)) => (data, Map::HashMap),
        _ => bail!("the eBPF object has no map {name}"),
    };
    Ok(wrap(MapData::from_fd(data.fd().as_fd().try_clone_to_owned()?)?).try_into()?)
}
