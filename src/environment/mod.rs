//! What an environment puts into a sandbox: workspace, files, rules, skills and plugins.
