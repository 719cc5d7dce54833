//! TLS from PEM files, for both ends of a connection.

mod read_ahead;
mod subject;
mod trust;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub use read_ahead::ReadAhead;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys};
pub use subject::subject;
pub use trust::Trust;
use x509_cert::der::Encode;

const FILE_BYTES_MAX: u64 = 16 << 20;

/// The ciphers, with AES-128 first: it is the fastest of them.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange; aws-lc needs minutes to build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = ring::default_provider();
    let fastest = rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
    if let Some(index) = provider.cipher_suites.iter().position(|suite| suite.suite() == fastest) {
        provider.cipher_suites[..=index].rotate_right(1);
    }
    Arc::new(provider)
}

/// The contents of a key store or a trust store.
///
/// # Errors
/// It cannot be read, or is JKS or PKCS12; the message then has the command that converts it.
pub fn read_store(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read it: {error}"))?;
    // The suggested commands write new files, which only their owner may read.
    let file = |suffix| format!("'{}{suffix}'", path.display().to_string().replace('\'', r"'\''"));
    let (store, p12, pem) = (file(""), file(".p12"), file(".plain.pem"));
    let to_pem = |from: &str| format!("openssl pkcs12 -legacy -nodes -in {from} -out {pem}");
    let convert =
        |fault, command| Err(format!("{fault}; use the result of `(umask 077; {command})`"));
    match bytes[..] {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => {
            let export = format!("-srckeystore {store} -destkeystore {p12} -deststoretype PKCS12");
            convert("it is JKS", format!("keytool -importkeystore {export} && {}", to_pem(&p12)))
        }
        [0x30, 0x80..=0x84, ..] => convert("it is PKCS12", to_pem(&store)),
        _ if String::from_utf8_lossy(&bytes).contains("ENCRYPTED") => {
            let chain = format!("sed -n '/BEGIN CERT/,/END CERT/p' {store} >> {pem}");
            convert(
                "its key is encrypted",
                format!("openssl pkey -in {store} -out {pem} && {chain}"),
            )
        }
        _ => Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into()),
    }
}

/// The private key in `pem`, with its certificate chain.
///
/// # Errors
/// The key or the certificate is missing, or they do not match.
pub fn identity(pem: &[u8]) -> Result<Arc<SingleCertAndKey>, String> {
    let key = PrivateKeyDer::from_pem_slice(pem);
    let key = key.or(Err("it holds no private key; put the key and its certificate in it"))?;
    let chain = certificates(pem)?;
    let key = provider().key_provider.load_private_key(key).or(Err(
        "its key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519; make one with `openssl \
         genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`, and have it certified",
    ))?;
    let pair = CertifiedKey::new(chain, key);
    // rustls cannot read a certificate of version 1.
    let outcome = match trust::key_of_version_1(&pair.cert[0]).and_then(|it| it.to_der().ok()) {
        Some(certified) if pair.key.public_key().is_some_and(|it| *it == *certified) => Ok(()),
        Some(_) => Err(InconsistentKeys::KeyMismatch.into()),
        None => pair.keys_match(),
    };
    outcome.map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            "its key and first certificate are no pair; put the key's own certificate first".into()
        }
        other => format!("its first certificate cannot be used: {other}"),
    })?;
    Ok(Arc::new(pair.into()))
}

/// The authorities in `pem`, or without it those that the system trusts.
///
/// # Errors
/// No certificate can be read.
pub fn authorities(pem: Option<&[u8]>) -> Result<Arc<Trust>, String> {
    let system = || Ok(rustls_native_certs::load_native_certs().certs);
    let trust = Trust::new(pem.map_or_else(system, certificates)?);
    Ok(Arc::new(trust.ok_or("no authority is trusted; name a PEM file of certificates")?))
}

/// A client's configuration. With `checks_name`, a certificate must name the host that was dialled.
pub fn client_config(
    authorities: Arc<Trust>,
    identity: Option<Arc<SingleCertAndKey>>,
    checks_name: bool,
) -> Arc<ClientConfig> {
    let verifier = Arc::new(trust::ServerVerifier { trust: authorities, checks_name });
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().expect("ring has both versions");
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    Arc::new(match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    })
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        // The parser's error would quote the file.
        _ => Err("it holds no certificate in PEM form, or a damaged one".into()),
    }
}
