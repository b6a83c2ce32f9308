//! Keeps the credentials in a URL argument out of usage errors, messages, file names and events.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{ArgMatches, Command};

use crate::io::redaction::{REDACTION_MARK, is_sensitive_url, redact_url};

/// The ids of the arguments that accept a URL. Their consumers never display its credentials.
const URL_ARGUMENT_IDS: [&str; 3] = ["source", "broker_url", "input_path"];

/// Parses a redacted copy of `arguments`, so that no usage error can echo a credential, and rejects a URL
/// with credentials in any argument that does not expect one.
pub fn check_arguments(mut command: Command, arguments: &[OsString]) -> Result<(), clap::Error> {
    let texts = arguments.iter().map(|argument| argument.to_string_lossy());
    let redacted_arguments: Vec<_> = texts.clone().map(|text| redact_argument(&text)).collect();
    let matches = command.try_get_matches_from_mut(redacted_arguments)?;
    if texts.clone().any(|text| is_sensitive_url(&text))
        && let Some(url) = find_unexpected_url(&command, &matches)
    {
        return Err(
            command.error(ErrorKind::InvalidValue, format!("{url} is a URL, but its argument takes none"))
        );
    }
    Ok(())
}

/// Redacts `argument`, or only its value if it has the form `--flag=value`.
fn redact_argument(argument: &str) -> String {
    match argument.split_once('=').filter(|(flag, _)| flag.starts_with("--")) {
        Some((flag, value)) => format!("{flag}={}", redact_url(value)),
        None => redact_url(argument),
    }
}

fn find_unexpected_url(command: &Command, matches: &ArgMatches) -> Option<String> {
    let ids = command.get_arguments().map(|argument| argument.get_id().as_str());
    ids.filter(|id| !URL_ARGUMENT_IDS.contains(id))
        .flat_map(|id| matches.try_get_raw(id).ok().flatten().into_iter().flatten())
        .map(|value| value.to_string_lossy().into_owned())
        .find(|value| value.contains("://") && value.contains(REDACTION_MARK))
        .or_else(|| {
            let (name, matches) = matches.subcommand()?;
            find_unexpected_url(command.find_subcommand(name)?, matches)
        })
}
