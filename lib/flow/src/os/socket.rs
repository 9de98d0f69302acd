//! Unix sockets in a domain, at paths of any length.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Listens without blocking. Connecting takes write permission, so everyone gets that.
pub(crate) fn listen(socket: &Path) -> io::Result<UnixListener> {
    let listener = with_short_path(socket, |path| UnixListener::bind(path))?;
    std::fs::set_permissions(socket, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Connects without blocking.
pub(crate) fn connect(path: &Path) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    with_short_path(path, |path| {
        Ok(net::connect(&socket, &SocketAddrUnix::new(path)?)?)
    })?;
    Ok(socket)
}

/// A socket's address holds 107 bytes, so a longer path is reached through its open folder.
fn with_short_path<T>(socket: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(folder), Some(name)) if socket.as_os_str().len() > 107 => {
            let folder = File::open(folder)?;
            act(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => act(socket),
    }
}
