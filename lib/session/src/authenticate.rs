//! Each end proves, inside TLS, that it holds the token.
//!
//! The ends run SPAKE2 on the token, and with its key sign a value exported from their TLS
//! connection. So the token is never sent, an impostor can test one guess a connection and none
//! offline, and a relay between two TLS connections makes both proofs fail.

use aws_lc_rs::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spake2::{Ed25519Group, Identity, Password, Spake2};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::ConnectionCommon;

use crate::{ByteStream, Error, Result, Token};

const MAX_MESSAGE_BYTES: usize = 1024;
const CLIENT: &[u8] = b"grainline client";
const SERVER: &[u8] = b"grainline server";

/// The same at both ends of one TLS connection, and different on any other.
pub(crate) type Binding = [u8; 32];

#[derive(Serialize, Deserialize)]
struct Challenge {
    wants_token: bool,
    exchange: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Request {
    exchange: Vec<u8>,
    proof: Vec<u8>,
    service: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Accepted { proof: Vec<u8> },
    WrongToken,
    NoSuchService,
}

pub(crate) fn binding<Side>(tls: &ConnectionCommon<Side>) -> Binding {
    tls.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None)
        .expect("the handshake is complete")
}

/// The client's half. `certified` says that a trusted certificate has vouched for the server.
pub(crate) async fn request(
    stream: &mut impl ByteStream,
    binding: &Binding,
    token: Option<&Token>,
    certified: bool,
    service: &str,
) -> Result<()> {
    let rejected = |why: &str| Err(Error::Rejected(why.into()));
    let challenge: Challenge = read(stream).await?;
    match (challenge.wants_token, token) {
        (true, None) => return rejected("it wants a token; give both ends the same token file"),
        (false, Some(_)) if !certified => {
            return rejected(
                "it has no token, so it cannot prove who it is; give both ends the same token \
                 file, or neither",
            );
        }
        _ => {}
    }
    let token = token.filter(|_| challenge.wants_token);
    let (spake, exchange) = start(Spake2::start_a, token);
    let key = finish(spake, &challenge.exchange)?;
    let request = Request {
        exchange,
        proof: proof(&key, CLIENT, binding),
        service: service.into(),
    };
    write(stream, &request).await?;
    match read(stream).await? {
        Answer::Accepted { proof: given } if given.ct_eq(&proof(&key, SERVER, binding)).into() => {
            Ok(())
        }
        Answer::Accepted { .. } => rejected("it cannot prove that it has the token"),
        Answer::WrongToken => rejected("it refused the token; give both ends the same token file"),
        Answer::NoSuchService => Err(Error::Unavailable(
            "it does not offer what was asked for; is it the right program and port?".into(),
        )),
    }
}

/// The server's half, up to its last message: the service asked for, and the answer that accepts.
pub(crate) async fn challenge(
    stream: &mut impl ByteStream,
    binding: &Binding,
    token: Option<&Token>,
) -> Result<(String, Answer)> {
    let (spake, exchange) = start(Spake2::start_b, token);
    let challenge = Challenge {
        wants_token: token.is_some(),
        exchange,
    };
    write(stream, &challenge).await?;
    let request: Request = read(stream).await?;
    let key = finish(spake, &request.exchange)?;
    if !bool::from(request.proof.ct_eq(&proof(&key, CLIENT, binding))) {
        let _ = write(stream, &Answer::WrongToken).await;
        return Err(Error::Rejected("its token is wrong".into()));
    }
    let proof = proof(&key, SERVER, binding);
    Ok((request.service, Answer::Accepted { proof }))
}

type Started = (Spake2<Ed25519Group>, Vec<u8>);

fn start(side: fn(&Password, &Identity, &Identity) -> Started, token: Option<&Token>) -> Started {
    let password = Password::new(token.map_or("", Token::expose));
    side(&password, &Identity::new(CLIENT), &Identity::new(SERVER))
}

fn finish(spake: Spake2<Ed25519Group>, exchange: &[u8]) -> Result<hmac::Key> {
    let key = spake.finish(exchange).map_err(|_| malformed())?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &key))
}

fn proof(key: &hmac::Key, role: &[u8], binding: &Binding) -> Vec<u8> {
    hmac::sign(key, &[role, binding].concat()).as_ref().into()
}

pub(crate) async fn write(stream: &mut impl ByteStream, message: &impl Serialize) -> Result<()> {
    let body = serde_json::to_vec(message).expect("messages have only string keys");
    let length = (body.len() as u32).to_be_bytes();
    stream.write_all(&[&length, &body[..]].concat()).await?;
    Ok(stream.flush().await?)
}

/// Reads no further than the message, since what follows belongs to the service.
async fn read<T: DeserializeOwned>(stream: &mut impl ByteStream) -> Result<T> {
    let length = stream.read_u32().await? as usize;
    let mut buffer = [0; MAX_MESSAGE_BYTES];
    let body = buffer.get_mut(..length).ok_or_else(malformed)?;
    stream.read_exact(body).await?;
    serde_json::from_slice(body).map_err(|_| malformed())
}

pub(crate) fn malformed() -> Error {
    Error::Rejected("its handshake is malformed".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the client and the server accept each other.
    async fn meet(client: (&str, u8), server: (&str, u8)) -> (bool, bool) {
        let (mut near, mut far) = tokio::io::duplex(4096);
        let token = |text| Token::new(text).unwrap();
        let (ours, theirs) = (token(client.0), token(server.0));
        let (near_binding, far_binding) = ([client.1; 32], [server.1; 32]);
        let (requested, challenged) = tokio::join!(
            request(&mut near, &near_binding, Some(&ours), false, "a"),
            async {
                let (_, answer) = challenge(&mut far, &far_binding, Some(&theirs)).await?;
                write(&mut far, &answer).await
            }
        );
        (requested.is_ok(), challenged.is_ok())
    }

    #[tokio::test]
    async fn both_ends_need_the_same_token_and_the_same_tls_connection() {
        assert_eq!(meet(("a", 1), ("a", 1)).await, (true, true));
        assert_eq!(meet(("a", 1), ("b", 1)).await, (false, false));
        assert_eq!(meet(("a", 1), ("a", 2)).await, (false, false));
    }

    #[tokio::test]
    async fn a_server_cannot_answer_with_the_clients_own_proof() {
        let (mut near, mut far) = tokio::io::duplex(4096);
        let token = Token::generate();
        let impostor = async {
            let challenge = Challenge {
                wants_token: true,
                exchange: start(Spake2::start_b, None).1,
            };
            write(&mut far, &challenge).await.unwrap();
            let Request { proof, .. } = read(&mut far).await.unwrap();
            write(&mut far, &Answer::Accepted { proof }).await.unwrap();
        };
        let client = request(&mut near, &[0; 32], Some(&token), false, "a");
        let error = tokio::join!(client, impostor).0.unwrap_err();
        assert!(error.to_string().contains("cannot prove"), "{error}");
    }
}
