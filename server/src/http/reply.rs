//! Replies, which are all JSON. A large one holds memory until its last byte is written.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::FutureExt;
use http_body_util::Full;
use hyper::Response;
use hyper::header::{
    ALLOW, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use serde::Serialize;

use super::failure::{Failure, Status};
use crate::quota::memory::{Memory, Permit};

/// A reply up to this size needs no permit. A connection has only one at a time, so it counts as
/// part of the connection's own memory.
const FREE_BYTES_MAX: usize = 16 << 10;
const RETRY_AFTER_SECONDS: &str = "1";

pub(super) struct Reply {
    response: Response<Vec<u8>>,
    memory: Option<Arc<Permit>>,
}

/// Memory for a reply of `bytes`. It does not wait, as the reply may exist already.
pub(super) fn reserve(memory: &Memory, bytes: usize) -> Result<Option<Permit>, Failure> {
    if bytes <= FREE_BYTES_MAX {
        return Ok(None);
    }
    let permit = memory.responses.reserve(bytes).now_or_never();
    let message = "the broker's memory for replies is in use; try again";
    permit.map(Some).ok_or_else(|| Failure::new(Status::Overloaded, message))
}

impl Reply {
    /// 200, or the status of a failure.
    pub(super) fn new(failed: Option<Status>, content: &impl Serialize) -> Self {
        Self::of_json(failed, serde_json::to_vec(content).expect("replies have text for keys"))
    }

    pub(super) fn of_json(failed: Option<Status>, mut json: Vec<u8>) -> Self {
        json.push(b'\n');
        let mut response = Response::new(json);
        *response.status_mut() = failed.map(Status::http).unwrap_or_default();
        let headers = response.headers_mut();
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if failed.is_some_and(Status::is_retriable) {
            headers.insert(RETRY_AFTER, HeaderValue::from_static(RETRY_AFTER_SECONDS));
        }
        if failed == Some(Status::NoLogin) {
            headers
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="flushline""#));
        }
        Self { response, memory: None }.typed("application/json")
    }

    pub(super) fn wrong_method(allowed: &str) -> Self {
        let mut reply = Self::from(Failure::new(Status::WrongMethod, format!("use {allowed}")));
        reply.response.headers_mut().extend(allowed.parse().ok().map(|value| (ALLOW, value)));
        reply
    }

    pub(super) fn typed(mut self, content_type: &'static str) -> Self {
        self.response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self
    }

    pub(super) fn holding(self, memory: Option<Permit>) -> Self {
        Self { memory: memory.map(Arc::new), ..self }
    }

    /// Reserves memory for the reply's actual size.
    pub(super) fn with_reservation(self, memory: &Memory) -> Result<Self, Failure> {
        let permit = reserve(memory, self.response.body().capacity())?;
        Ok(self.holding(permit))
    }

    /// The response, and a weak reference that is alive while the response holds memory.
    pub(super) fn into_response(self) -> (Response<Full<Bytes>>, Weak<Permit>) {
        struct JsonWithPermit {
            json: Vec<u8>,
            _memory: Option<Arc<Permit>>,
        }
        impl AsRef<[u8]> for JsonWithPermit {
            fn as_ref(&self) -> &[u8] {
                &self.json
            }
        }

        let held = self.memory.as_ref().map(Arc::downgrade).unwrap_or_default();
        let body =
            |json| Full::new(Bytes::from_owner(JsonWithPermit { json, _memory: self.memory }));
        (self.response.map(body), held)
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        Self::new(Some(failure.status), &failure)
    }
}
