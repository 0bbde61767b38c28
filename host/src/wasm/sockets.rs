//! `wasi:sockets`, reduced to names and outgoing TCP connections. A socket is only a handle; the calls do the rest.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use oarlock_core::call::exchange::{Answer, Call, NetworkError};
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddress, IpAddressFamily, IpSocketAddress};
use wasmtime_wasi::p2::bindings::sockets::tcp::{self, ShutdownType};
use wasmtime_wasi::p2::bindings::sockets::tcp_create_socket;
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, DynPollable, Network, Pollable, SocketError, SocketResult, TcpSocket, subscribe,
};

use super::sandbox::Sandbox;
use super::socket_streams::{Pending, streams};

const MAX_NAME: usize = 300;
/// What a module is told if it asks for the size of a socket's buffers.
const BUFFER_SIZE: u64 = 64 << 10;

/// Replaces the library's own implementations, which would open sockets themselves.
pub fn link(linker: &mut Linker<Sandbox>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    tcp::add_to_linker::<_, HasSelf<_>>(linker, |sandbox| sandbox)?;
    tcp_create_socket::add_to_linker::<_, HasSelf<_>>(linker, |sandbox| sandbox)?;
    ip_name_lookup::add_to_linker::<_, HasSelf<_>>(linker, |sandbox| sandbox)?;
    linker.allow_shadowing(false);
    Ok(())
}

struct Socket {
    family: IpAddressFamily,
    remote: Option<SocketAddr>,
    connecting: Pending,
    connection: Option<u32>,
}

struct Lookup {
    pending: Pending,
    found: std::vec::IntoIter<IpAddr>,
}

#[async_trait::async_trait]
impl Pollable for Socket {
    async fn ready(&mut self) {
        self.connecting.wait().await;
    }
}

#[async_trait::async_trait]
impl Pollable for Lookup {
    async fn ready(&mut self) {
        self.pending.wait().await;
    }
}

/// The bindings name the library's types, and the table holds ours under the same handles.
fn cast<A: 'static, B: 'static>(handle: &Resource<A>) -> Resource<B> {
    if handle.owned() { Resource::new_own(handle.rep()) } else { Resource::new_borrow(handle.rep()) }
}

impl Sandbox {
    fn socket(&mut self, handle: &Resource<TcpSocket>) -> Result<&mut Socket, wasmtime::component::ResourceTableError> {
        self.handles.get_mut(&cast(handle))
    }

    /// The host answers this call at once.
    fn close(&self, connection: u32, only_sending: bool) {
        Pending::start(&self.imports, Call::Close { connection, only_sending });
    }
}

impl network::Host for Sandbox {
    fn convert_error_code(&mut self, error: SocketError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn network_error_code(&mut self, _: Resource<wasmtime::Error>) -> wasmtime::Result<Option<ErrorCode>> {
        Ok(None)
    }
}

impl network::HostNetwork for Sandbox {
    fn drop(&mut self, this: Resource<Network>) -> wasmtime::Result<()> {
        Ok(self.handles.delete(this).map(drop)?)
    }
}

impl ip_name_lookup::Host for Sandbox {
    fn resolve_addresses(
        &mut self,
        _: Resource<Network>,
        name: String,
    ) -> SocketResult<Resource<ResolveAddressStream>> {
        if name.len() > MAX_NAME {
            return Err(ErrorCode::InvalidArgument.into());
        }
        let pending = Pending::start(&self.imports, Call::Resolve { name });
        Ok(cast(&self.handles.push(Lookup { pending, found: Vec::new().into_iter() })?))
    }
}

impl ip_name_lookup::HostResolveAddressStream for Sandbox {
    fn resolve_next_address(&mut self, this: Resource<ResolveAddressStream>) -> SocketResult<Option<IpAddress>> {
        let lookup: &mut Lookup = self.handles.get_mut(&cast(&this))?;
        match lookup.pending.take() {
            Some(Answer::Addresses(found)) => lookup.found = found.into_iter(),
            Some(_) => return Err(ErrorCode::NameUnresolvable.into()),
            None if lookup.pending.is_idle() => {}
            None => return Err(ErrorCode::WouldBlock.into()),
        }
        Ok(lookup.found.next().map(Into::into))
    }

    fn subscribe(&mut self, this: Resource<ResolveAddressStream>) -> wasmtime::Result<Resource<DynPollable>> {
        subscribe::<Lookup>(&mut self.handles, cast(&this))
    }

    fn drop(&mut self, this: Resource<ResolveAddressStream>) -> wasmtime::Result<()> {
        Ok(self.handles.delete::<Lookup>(cast(&this)).map(drop)?)
    }
}

impl tcp_create_socket::Host for Sandbox {
    fn create_tcp_socket(&mut self, family: IpAddressFamily) -> SocketResult<Resource<TcpSocket>> {
        Ok(cast(&self.handles.push(Socket { family, remote: None, connecting: Pending::Idle, connection: None })?))
    }
}

/// Methods that take a socket and always give the same result.
macro_rules! constant {
    ($($method:ident($($argument:ty),*) -> $type:ty = $result:expr;)*) => {
        $(fn $method(&mut self, _: Resource<TcpSocket>, $(_: $argument),*) -> SocketResult<$type> {
            $result.map_err(|code: ErrorCode| code.into())
        })*
    };
}

type Streams = (Resource<DynInputStream>, Resource<DynOutputStream>);

impl tcp::Host for Sandbox {}

impl tcp::HostTcpSocket for Sandbox {
    fn start_connect(
        &mut self,
        this: Resource<TcpSocket>,
        _: Resource<Network>,
        address: IpSocketAddress,
    ) -> SocketResult<()> {
        let (imports, address) = (self.imports.clone(), address.into());
        let socket = self.socket(&this)?;
        if socket.remote.is_some() {
            return Err(ErrorCode::InvalidState.into());
        }
        (socket.remote, socket.connecting) = (Some(address), Pending::start(&imports, Call::Connect { address }));
        Ok(())
    }

    fn finish_connect(&mut self, this: Resource<TcpSocket>) -> SocketResult<Streams> {
        let socket = self.socket(&this)?;
        let connection = match socket.connecting.take() {
            Some(Answer::Connected(connection)) => *socket.connection.insert(connection),
            Some(failure) => {
                let is_denied = matches!(failure.network_failure(), NetworkError::Denied(_));
                return Err(if is_denied { ErrorCode::AccessDenied } else { ErrorCode::ConnectionRefused }.into());
            }
            None if socket.connecting.is_idle() => return Err(ErrorCode::NotInProgress.into()),
            None => return Err(ErrorCode::WouldBlock.into()),
        };
        let (input, output) = streams(&self.imports, connection);
        Ok((self.handles.push_child(input, &this)?, self.handles.push_child(output, &this)?))
    }

    fn subscribe(&mut self, this: Resource<TcpSocket>) -> wasmtime::Result<Resource<DynPollable>> {
        subscribe::<Socket>(&mut self.handles, cast(&this))
    }

    fn shutdown(&mut self, this: Resource<TcpSocket>, how: ShutdownType) -> SocketResult<()> {
        let connection = self.socket(&this)?.connection.ok_or(ErrorCode::InvalidState)?;
        if how != ShutdownType::Receive {
            self.close(connection, how == ShutdownType::Send);
        }
        Ok(())
    }

    fn drop(&mut self, this: Resource<TcpSocket>) -> wasmtime::Result<()> {
        let mut socket: Socket = self.handles.delete(cast(&this))?;
        if let Some(Answer::Connected(connection)) =
            socket.connecting.take().or(socket.connection.map(Answer::Connected))
        {
            self.close(connection, false);
        }
        Ok(())
    }

    fn address_family(&mut self, this: Resource<TcpSocket>) -> wasmtime::Result<IpAddressFamily> {
        Ok(self.socket(&this)?.family)
    }

    fn remote_address(&mut self, this: Resource<TcpSocket>) -> SocketResult<IpSocketAddress> {
        let socket = self.socket(&this)?;
        Ok(socket.connection.and(socket.remote).ok_or(ErrorCode::InvalidState)?.into())
    }

    /// A module does not learn the host's address.
    fn local_address(&mut self, this: Resource<TcpSocket>) -> SocketResult<IpSocketAddress> {
        let any: IpAddr = match self.socket(&this)?.family {
            IpAddressFamily::Ipv4 => Ipv4Addr::UNSPECIFIED.into(),
            IpAddressFamily::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
        };
        Ok(SocketAddr::new(any, 0).into())
    }

    fn is_listening(&mut self, _: Resource<TcpSocket>) -> wasmtime::Result<bool> {
        Ok(false)
    }

    async fn start_bind(
        &mut self,
        _: Resource<TcpSocket>,
        _: Resource<Network>,
        _: IpSocketAddress,
    ) -> SocketResult<()> {
        Err(ErrorCode::AccessDenied.into())
    }

    async fn start_listen(&mut self, _: Resource<TcpSocket>) -> SocketResult<()> {
        Err(ErrorCode::AccessDenied.into())
    }

    // Clients set options as a matter of course, and give up if that fails.
    constant! {
        finish_bind() -> () = Err(ErrorCode::NotInProgress);
        finish_listen() -> () = Err(ErrorCode::NotInProgress);
        accept() -> (Resource<TcpSocket>, Resource<DynInputStream>, Resource<DynOutputStream>) = Err(ErrorCode::InvalidState);
        set_listen_backlog_size(u64) -> () = Ok(());
        keep_alive_enabled() -> bool = Ok(false);
        set_keep_alive_enabled(bool) -> () = Ok(());
        keep_alive_idle_time() -> u64 = Err(ErrorCode::NotSupported);
        set_keep_alive_idle_time(u64) -> () = Ok(());
        keep_alive_interval() -> u64 = Err(ErrorCode::NotSupported);
        set_keep_alive_interval(u64) -> () = Ok(());
        keep_alive_count() -> u32 = Err(ErrorCode::NotSupported);
        set_keep_alive_count(u32) -> () = Ok(());
        hop_limit() -> u8 = Err(ErrorCode::NotSupported);
        set_hop_limit(u8) -> () = Ok(());
        receive_buffer_size() -> u64 = Ok(BUFFER_SIZE);
        set_receive_buffer_size(u64) -> () = Ok(());
        send_buffer_size() -> u64 = Ok(BUFFER_SIZE);
        set_send_buffer_size(u64) -> () = Ok(());
    }
}
