//! Reads the layers of each directory from the fenced blocks of a Markdown page.
//!
//! A block is a directory at or below a crate's `src`, a colon, and an indented line for each
//! layer, top first. One fence may hold several blocks.
//!
//! ```text
//! server/src:
//!   node
//!   kafka http
//!   services
//! ```

pub(crate) struct Block<'a> {
    /// Relative to the repository, as in `server/src/replica`.
    pub(crate) directory: &'a str,
    /// The modules of each layer, top first.
    pub(crate) layers: Vec<Vec<&'a str>>,
}

impl Block<'_> {
    /// The crate's `src` directory, and the path of the directory's module within that crate.
    pub(crate) fn location(&self) -> (String, Vec<String>) {
        let mut source: Vec<_> = self.directory.split('/').map(String::from).collect();
        let src_at = source.iter().position(|part| part == "src").expect("a directory in src");
        let module = source.split_off(src_at + 1);
        (source.join("/"), module)
    }

    /// The index of the layer that has `module`. The top layer is 0.
    pub(crate) fn layer_of(&self, module: &str) -> Option<usize> {
        self.layers.iter().position(|layer| layer.contains(&module))
    }
}

pub(crate) fn blocks(page: &str) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    for fence in page.split("```").skip(1).step_by(2) {
        let mut lines = fence.lines().filter(|line| !line.trim().is_empty()).peekable();
        while let Some(line) = lines.next() {
            let Some(directory) = heading(line) else { continue };
            let mut layers = Vec::new();
            while let Some(layer) = lines.next_if(|it| it.starts_with(' ') && heading(it).is_none())
            {
                layers.push(layer.split_whitespace().collect());
            }
            blocks.push(Block { directory, layers });
        }
    }
    blocks
}

/// The directory that `line` names, if the line starts a block.
fn heading(line: &str) -> Option<&str> {
    let directory = line.trim().strip_suffix(':')?.trim_end_matches('/');
    let is_source = !directory.contains(' ') && directory.split('/').any(|part| part == "src");
    is_source.then_some(directory)
}
