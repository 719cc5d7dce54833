//! What a route's handler is given.

use hyper::HeaderMap;
use hyper::body::Incoming;

use super::parameters::Parameters;
use crate::services::{Request, Services};

pub(super) struct Call<'a> {
    pub(super) services: &'a Services,
    pub(super) request: &'a Request<'a>,
    pub(super) parameters: Parameters,
    pub(super) headers: &'a HeaderMap,
    pub(super) body: &'a mut Incoming,
}
