//! The planner: a suite in, a plan or all of its refusals out.
