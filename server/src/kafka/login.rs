//! The SASL login: SaslHandshake, and then SaslAuthenticate (KIP-152) or bare tokens.
//!
//! The login is an exchange of its own, before the connection takes requests. The only other API
//! that it answers is ApiVersions, so no handler can be reached without a login.

use std::time::Duration;

use bytes::Bytes;
use flushline_wire::sasl::Mechanism;
use flushline_wire::sasl::scram::{self, Hash};
use flushline_wire::{frame, request, response};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, RequestHeader, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use tokio::io::{AsyncRead, AsyncWrite};

use super::api;
use super::close_reason::CloseReason;
use crate::security::{Authenticator, PasswordCheck};
use crate::services::{Principal, Services};

const FRAME_BYTES_MAX: usize = 8 << 10;
const CLOSE_WAIT_MAX: Duration = Duration::from_secs(2);
const WRONG_CREDENTIALS: &str = "the user's name or password is wrong";

/// A login that has succeeded.
pub(super) struct Login {
    pub(super) principal: Principal,
    /// Names the credential, if the login was by SCRAM.
    pub(super) scram_hash: Option<Hash>,
}

struct SaslExchange<'a, R, W> {
    input: R,
    output: W,
    services: &'a Services,
    authenticator: &'a Authenticator,
    /// After version 0 of the handshake, tokens travel without Kafka's headers.
    is_bare: bool,
    /// The header of the latest SaslAuthenticate, which the next token answers.
    request_header: Option<RequestHeader>,
}

pub(super) async fn log_in(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    services: &Services,
    authenticator: &Authenticator,
) -> Result<Login, CloseReason> {
    let mut sasl = SaslExchange {
        input,
        output,
        services,
        authenticator,
        is_bare: false,
        request_header: None,
    };
    let outcome = match sasl.handshake().await? {
        Mechanism::Plain => sasl.plain().await,
        Mechanism::Scram(hash) => sasl.scram(hash).await,
    };
    if let (Err(CloseReason::WrongLogin(_)), Some(header)) = (&outcome, sasl.request_header.take())
    {
        let failure = SaslAuthenticateResponse::default()
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some(WRONG_CREDENTIALS.into()));
        sasl.send(encode(&header, &failure)?).await?;
        // kafka-python drops an answer that arrives together with the end of the stream.
        let _ = tokio::time::timeout(CLOSE_WAIT_MAX, sasl.receive()).await;
    }
    outcome
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> SaslExchange<'_, R, W> {
    async fn handshake(&mut self) -> Result<Mechanism, CloseReason> {
        let (header, handshake) = loop {
            let frame = self.receive().await?;
            match ApiKey::try_from(request::peek(&frame)?.api_key) {
                Ok(ApiKey::SaslHandshake) => break request::decode::<SaslHandshakeRequest>(frame)?,
                Ok(ApiKey::ApiVersions) => self.send(api_versions(self.services, frame)?).await?,
                _ => return Err(CloseReason::NoLogin),
            }
        };
        let enabled = self.authenticator.mechanisms();
        let chosen = handshake.mechanism.parse().ok().filter(|it| enabled.contains(it));
        let offer = SaslHandshakeResponse::default()
            .with_error_code(chosen.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0))
            .with_mechanisms(enabled.iter().map(|it| it.name().into()).collect());
        self.send(encode(&header, &offer)?).await?;
        self.is_bare = header.request_api_version == 0;
        chosen.ok_or(CloseReason::OtherMechanism)
    }

    async fn plain(&mut self) -> Result<Login, CloseReason> {
        let token = self.token().await?;
        let parts: Vec<_> = str::from_utf8(&token).unwrap_or_default().split('\0').collect();
        let (user, password) = match parts[..] {
            [acting_as, user, password] if ["", user].contains(&acting_as) => (user, password),
            _ => return Err(self.fail("").await),
        };
        let logins = &self.services.logins;
        match logins.check_password(self.authenticator, user, password.as_bytes()).await {
            PasswordCheck::Right => {
                self.answer(String::new()).await?;
                Ok(Login { principal: Principal::user(user), scram_hash: None })
            }
            PasswordCheck::Wrong => Err(CloseReason::WrongLogin(format!("{user:.100}"))),
            PasswordCheck::Busy => Err(CloseReason::TooManyLogins),
        }
    }

    async fn scram(&mut self, hash: Hash) -> Result<Login, CloseReason> {
        let Ok(mut exchange) = scram::Server::new(&self.token().await?) else {
            return Err(self.fail("").await);
        };
        let credential =
            self.services.logins.scram_credential(self.authenticator, exchange.user(), hash).await;
        self.answer(exchange.challenge(&credential, &scram::nonce())).await?;
        let Ok(verifier) = exchange.verify(hash, &credential, &self.token().await?) else {
            return Err(self.fail(exchange.user()).await);
        };
        self.answer(verifier).await?;
        Ok(Login { principal: Principal::user(exchange.user()), scram_hash: Some(hash) })
    }

    async fn fail(&self, user: &str) -> CloseReason {
        self.services.logins.fail().await;
        CloseReason::WrongLogin(format!("{user:.100}"))
    }

    async fn token(&mut self) -> Result<Bytes, CloseReason> {
        let frame = self.receive().await?;
        if self.is_bare {
            return Ok(frame);
        }
        let (header, body) =
            request::decode::<SaslAuthenticateRequest>(frame).or(Err(CloseReason::NoLogin))?;
        self.request_header = Some(header);
        Ok(body.auth_bytes)
    }

    async fn answer(&mut self, token: String) -> Result<(), CloseReason> {
        let frame = match &self.request_header {
            None => [&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat().into(),
            Some(header) => {
                let answer = SaslAuthenticateResponse::default().with_auth_bytes(token.into());
                encode(header, &answer.with_error_message(None))?
            }
        };
        self.send(frame).await
    }

    async fn receive(&mut self) -> Result<Bytes, CloseReason> {
        match frame::read(&mut self.input, FRAME_BYTES_MAX).await {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(CloseReason::NoLogin)
            }
            read => read?.ok_or(CloseReason::Socket(std::io::ErrorKind::UnexpectedEof.into())),
        }
    }

    async fn send(&mut self, frame: Bytes) -> Result<(), CloseReason> {
        Ok(frame::write(&mut self.output, &[frame]).await?)
    }
}

fn api_versions(services: &Services, frame: Bytes) -> Result<Bytes, CloseReason> {
    let preamble = request::peek(&frame)?;
    if !api::API_VERSIONS_SERVED.contains(&preamble.version) {
        let versions = api::unsupported_versions(services);
        return Ok(response::encode(preamble.correlation_id, 0, &versions)?);
    }
    let (header, _) = request::decode::<ApiVersionsRequest>(frame)?;
    encode(&header, &api::supported_versions(services))
}

fn encode(
    header: &RequestHeader,
    response: &(impl Encodable + HeaderVersion),
) -> Result<Bytes, CloseReason> {
    Ok(response::encode(header.correlation_id, header.request_api_version, response)?)
}
