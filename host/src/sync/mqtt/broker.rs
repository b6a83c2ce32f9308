//! The broker's address, trusted certificates and credentials.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rumqttc::v5::MqttOptions;
use rumqttc::{TlsConfiguration, Transport};
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::io::files;

const USER_VARIABLE: &str = "PASSERBY_MQTT_USER";
const PASSWORD_VARIABLE: &str = "PASSERBY_MQTT_PASSWORD";
const MAX_CERTIFICATE_FILE_BYTES: usize = 4 << 20;

/// `mqtt://HOST[:PORT]`, or `mqtts://HOST[:PORT]` for TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerUrl {
    has_tls: bool,
    host: String,
    port: u16,
}

/// An invalid [`BrokerUrl`]. The message omits the input, which may contain a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseUrlError {
    /// The URL has a user name or a password.
    #[error(
        "other users can read a command line, so the broker's URL accepts no user or password: pass \
         --credentials FILE, or set {USER_VARIABLE} and {PASSWORD_VARIABLE}"
    )]
    ContainsCredentials,
    /// The scheme, host or port is invalid.
    #[error("the broker's URL must be mqtts://HOST[:PORT], or mqtt://HOST[:PORT] without TLS")]
    InvalidSyntax,
}

impl FromStr for BrokerUrl {
    type Err = ParseUrlError;

    fn from_str(text: &str) -> Result<Self, ParseUrlError> {
        use ParseUrlError::{ContainsCredentials, InvalidSyntax};
        if text.contains('@') {
            return Err(ContainsCredentials);
        }
        let (has_tls, default_port, authority) =
            match text.strip_suffix('/').unwrap_or(text).split_once("://") {
                Some(("mqtt", authority)) => (false, 1883, authority),
                Some(("mqtts", authority)) => (true, 8883, authority),
                _ => return Err(InvalidSyntax),
            };
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| InvalidSyntax)?),
            None => (authority, default_port),
        };
        let is_host_name = !host.is_empty()
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        let ipv6_literal = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host =
            ipv6_literal.filter(|host| host.parse::<Ipv6Addr>().is_ok()).or(is_host_name.then_some(host));
        Ok(Self { has_tls, host: host.ok_or(InvalidSyntax)?.to_ascii_lowercase(), port })
    }
}

impl BrokerUrl {
    /// Whether the scheme is `mqtts`.
    pub(crate) fn has_tls(&self) -> bool {
        self.has_tls
    }

    /// Whether unencrypted traffic could leave this machine. The host is not resolved, as DNS results can change.
    pub(crate) fn is_remote_plain_text(&self) -> bool {
        let is_loopback =
            self.host == "localhost" || self.host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        !self.has_tls && !is_loopback
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { has_tls, host, port } = self;
        let scheme = if *has_tls { "mqtts" } else { "mqtt" };
        let host = if host.contains(':') { &format!("[{host}]") } else { host };
        write!(formatter, "{scheme}://{host}:{port}")
    }
}

/// A user name and password for the broker. It does not implement `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Credentials {
    user: String,
    password: String,
}

impl Credentials {
    /// Reads a private file of two lines: the user name and the password.
    pub fn read_file(path: &Path) -> Result<Self> {
        let text = files::read_secret(path, "credentials file")?;
        let [user, password] = text.trim_end_matches(['\r', '\n']).lines().collect::<Vec<_>>()[..] else {
            bail!("{} must have two lines: the user name and the password", path.display());
        };
        Ok(Self { user: user.into(), password: password.into() })
    }

    /// Reads `PASSERBY_MQTT_USER` and `PASSERBY_MQTT_PASSWORD`. Returns `None` if neither is set.
    pub(crate) fn from_environment() -> Result<Option<Self>> {
        let [user, password] = [USER_VARIABLE, PASSWORD_VARIABLE].map(|name| std::env::var(name).ok());
        ensure!(
            user.is_some() || password.is_none(),
            "{PASSWORD_VARIABLE} is set, but {USER_VARIABLE} is not"
        );
        Ok(user.map(|user| Self { user, password: password.unwrap_or_default() }))
    }
}

/// The connection settings of a broker.
#[derive(Clone)]
pub struct Broker {
    url: BrokerUrl,
    tls_config: Option<Arc<ClientConfig>>,
    credentials: Option<Credentials>,
}

impl Broker {
    /// With TLS, the root certificates come from the PEM file at `ca_path`, or otherwise from the system.
    pub fn new(url: BrokerUrl, ca_path: Option<&Path>, credentials: Option<Credentials>) -> Result<Self> {
        let roots =
            url.has_tls.then(|| ca_path.map_or_else(load_system_roots, read_roots_file)).transpose()?;
        #[allow(
            deprecated,
            reason = "`ring` lacks post-quantum key exchange, which requires a large C library"
        )]
        let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions()?;
        let tls_config =
            roots.map(|roots| Arc::new(builder.with_root_certificates(roots).with_no_client_auth()));
        Ok(Self { url, tls_config, credentials })
    }

    /// Returns the broker's URL.
    pub fn get_url(&self) -> &BrokerUrl {
        &self.url
    }

    pub(super) fn build_options(&self, client_id: &str) -> MqttOptions {
        let mut options = MqttOptions::new(client_id, &self.url.host, self.url.port);
        if let Some(config) = &self.tls_config {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(config.clone())));
        }
        if let Some(Credentials { user, password }) = &self.credentials {
            options.set_credentials(user, password);
        }
        options
    }
}

fn load_system_roots() -> Result<RootCertStore> {
    build_root_store(rustls_native_certs::load_native_certs().certs)
        .context("this system has no root certificates: install ca-certificates, or pass --ca FILE")
}

fn read_roots_file(path: &Path) -> Result<RootCertStore> {
    let pem = files::read_bytes(path, "certificate file", MAX_CERTIFICATE_FILE_BYTES)?;
    let certificates = CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>().ok();
    certificates
        .and_then(build_root_store)
        .with_context(|| format!("{} is not a PEM certificate", path.display()))
}

/// Returns `None` if none of `certificates` can be parsed.
fn build_root_store(certificates: Vec<CertificateDer>) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    (!roots.is_empty()).then_some(roots)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_is_remote_plain_text_unless_loopback_or_tls() {
        let cases = [
            ("mqtt://LocalHost/", "mqtt://localhost:1883", false),
            ("mqtt://127.0.0.9:7", "mqtt://127.0.0.9:7", false),
            ("mqtt://[::1]", "mqtt://[::1]:1883", false),
            ("mqtts://broker.example", "mqtts://broker.example:8883", false),
            ("mqtt://localhost.example", "mqtt://localhost.example:1883", true),
            ("mqtt://127.0.0.1.example", "mqtt://127.0.0.1.example:1883", true),
            ("mqtt://192.0.2.1", "mqtt://192.0.2.1:1883", true),
            ("mqtt://[2001:db8::1]:9", "mqtt://[2001:db8::1]:9", true),
        ];
        for (input, expected_text, is_remote_plain_text) in cases {
            let url: BrokerUrl = input.parse().unwrap();
            assert_eq!(
                (url.to_string().as_str(), url.is_remote_plain_text()),
                (expected_text, is_remote_plain_text)
            );
        }
    }

    #[test]
    fn url_accepts_only_host_and_port() {
        for input in ["mqtts://ada:secret@host", "ada:secret@host", "mqtt://ada@host"] {
            assert_eq!(input.parse::<BrokerUrl>(), Err(ParseUrlError::ContainsCredentials));
        }
        for authority in ["", "host:", "host:65536", "host/site", "host?password=secret", "::1", "[host]"] {
            let result = format!("mqtt://{authority}").parse::<BrokerUrl>();
            assert_eq!(result, Err(ParseUrlError::InvalidSyntax), "{authority}");
        }
        assert_eq!("http://host".parse::<BrokerUrl>(), Err(ParseUrlError::InvalidSyntax));
    }
}
