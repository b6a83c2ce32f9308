//! `passerby recover`.

use anyhow::Result;
use serde_json::json;

use super::options::NodeOptions;
use super::{Output, create_usage_error};

/// Keep what is readable in a node's damaged store, and erase the rest
#[derive(clap::Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    node: NodeOptions,
}

impl RecoverArgs {
    pub fn run_command(self, output: &Output) -> Result<()> {
        let NodeOptions { target, state_directory } = &self.node;
        if target.is_emulated() != state_directory.is_some() {
            return Err(create_usage_error(
                "this command requires either --state DIR, or --node PORT for a camera",
            ));
        }
        self.node.check_state_exists()?;
        let (mut client, is_recovered) = target.recover_store(state_directory.as_deref())?;
        let status = client.get_status()?;
        let (node, person_count) = (status.node.to_string(), status.person_count);
        output.print_result(&json!({ "recovered": is_recovered, "node": node, "people": person_count }), || {
            if is_recovered {
                format!("Recovered the store. The node is now {node}, and its gallery holds {person_count}. Check its settings and its model with `passerby info`.")
            } else {
                format!("The store of node {node} is not damaged.")
            }
        })
    }
}
