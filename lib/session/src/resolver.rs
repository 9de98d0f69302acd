//! Finds a server's addresses without making recovery depend on the name service.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::HostPort;
use crate::runtime::spawn_thread;

/// How long an answer is used before the name is looked up again.
const FRESH: Duration = Duration::from_secs(1);
/// How long a look-up is waited for when there is an earlier answer to go on with.
const LOOK_UP_TIMEOUT: Duration = Duration::from_millis(100);

type Answer = io::Result<Vec<SocketAddr>>;

#[derive(Debug, Default)]
pub(crate) struct Resolver {
    last: Option<(Vec<SocketAddr>, Instant)>,
    pending: Option<oneshot::Receiver<Answer>>,
}

impl Resolver {
    pub async fn resolve(&mut self, server: &HostPort) -> Answer {
        if let Ok(address) = server.host.parse::<IpAddr>() {
            return Ok(vec![(address, server.port).into()]);
        }
        let known = match &self.last {
            Some((addresses, at)) if at.elapsed() < FRESH => return Ok(addresses.clone()),
            last => last.as_ref().map(|(addresses, _)| addresses.clone()),
        };
        let pending = match &mut self.pending {
            Some(pending) => pending,
            none => none.insert(look_up(server.clone())?),
        };
        let answer = match &known {
            None => pending.await,
            Some(known) => match tokio::time::timeout(LOOK_UP_TIMEOUT, pending).await {
                Ok(answer) => answer,
                Err(_) => return Ok(known.clone()),
            },
        };
        self.pending = None;
        let addresses = answer
            .map_err(io::Error::other)?
            .or_else(|cause| known.ok_or(cause))?;
        self.last = Some((addresses.clone(), Instant::now()));
        Ok(addresses)
    }
}

/// On a thread that nobody joins, since a look-up can hang and cannot be cancelled.
fn look_up(server: HostPort) -> io::Result<oneshot::Receiver<Answer>> {
    let (answer, answered) = oneshot::channel();
    spawn_thread("grainline-resolve", move || {
        let _ = answer.send(server.look_up());
    })?;
    Ok(answered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_old_answer_serves_while_the_name_service_hangs_or_fails() {
        let server = "localhost:80".parse().unwrap();
        let old = vec![SocketAddr::from(([127, 0, 0, 9], 80))];
        let (answer, pending) = oneshot::channel();
        let mut resolver = Resolver {
            last: Some((old.clone(), Instant::now() - FRESH)),
            pending: Some(pending),
        };
        assert_eq!(resolver.resolve(&server).await.unwrap(), old);
        answer.send(Err(io::ErrorKind::TimedOut.into())).unwrap();
        assert_eq!(resolver.resolve(&server).await.unwrap(), old);
        assert_ne!(Resolver::default().resolve(&server).await.unwrap(), old);
    }
}
