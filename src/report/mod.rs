//! What people read: the terminal and the written reports.
