//! `passerby site-key`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Output, options};
use crate::device::keys;
use crate::io::files;
use crate::sync::SiteKey;

/// Generate the key for a new site. Each of the site's bridges needs a copy
#[derive(clap::Args)]
pub struct SiteKeyArgs {
    /// The output file [default: ~/.config/passerby/site.key]
    file: Option<PathBuf>,
}

impl SiteKeyArgs {
    pub fn run_command(self, output: &Output) -> Result<()> {
        let path = options::resolve_site_key_path(self.file)?;
        ensure!(
            !path.exists(),
            "{} already exists, and may be the only copy of a site's key: it is left as it is",
            path.display()
        );
        path.parent().map(files::create_directory).transpose()?;
        let topic_prefix = SiteKey::new(&keys::create_key_file(&path)?).get_topic_prefix();
        output.print_result(&json!({ "file": path.to_string_lossy(), "topic": topic_prefix }), || {
            format!("Wrote {}. The site's topic prefix is {topic_prefix}/.", path.display())
        })
    }
}
