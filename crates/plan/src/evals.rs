//! Walks a file's groups and evals, applying each level's options on the way down.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::arms::Layout;
use super::cases::{Cases, has_family_rate};
use super::options::{CaseOptions, ConfigOptions, ScopedOptions, SharedOptions};
use super::planned::{Family, PlannedEval};
use super::planner::Planner;
use super::select::Selector;
use super::settings::Settings;
use super::site::{Site, keys};
use super::suite::{Item, ItemKind, Mode, SuiteFile};
use super::values::Runs;
use super::{min_lift, notes};
use record::{Gate, Role};

const SEPARATOR: &str = " › ";

impl Planner<'_> {
    /// The selected evals of `file`. The options of the rest are checked too.
    pub fn evals_of(
        &self,
        file: &SuiteFile,
        base: &Settings,
        selector: &mut Selector,
    ) -> Vec<PlannedEval> {
        if let Some(error) = &file.error {
            self.refusals.site(&file.path, "").reject(error);
            return vec![];
        }
        let mut walk = Walk {
            planner: self,
            selector,
            file: &file.path,
            sources: Arc::new(file.sources.clone()),
            calls_judge: file.calls_judge,
            groups: vec![],
            lines: HashMap::new(),
            evals: vec![],
        };
        walk.items(&file.items, base, None);
        min_lift::waive_out_of_reach(&mut walk.evals, self);
        walk.evals
    }
}

struct Walk<'a> {
    planner: &'a Planner<'a>,
    selector: &'a mut Selector,
    file: &'a str,
    sources: Arc<Vec<PathBuf>>,
    calls_judge: bool,
    groups: Vec<String>,
    /// Where each id was first declared.
    lines: HashMap<String, Option<u32>>,
    evals: Vec<PlannedEval>,
}

fn has_only(item: &Item) -> bool {
    item.mode == Mode::Only || item.items.iter().flatten().any(has_only)
}

impl Walk<'_> {
    fn items(&mut self, items: &[Item], outer: &Settings, skipped: Option<&'static str>) {
        let is_narrowed = items.iter().any(has_only);
        for item in items {
            let call = if item.kind == ItemKind::Group { "group" } else { "evaluate" };
            let owner = format!("{call}({})", Value::from(item.name.as_str()));
            let site = self.planner.refusals.site(self.file, &owner);
            if let Some(problem) = &item.problem {
                site.reject_whole(problem);
                continue;
            }
            if item.mode == Mode::Only && self.planner.env.in_ci() {
                site.reject(
                    ".only is refused in CI, where it would hide the other evals. Remove it.",
                );
            }
            let skipped = match item.mode {
                Mode::Todo => Some("todo"),
                Mode::Skip => Some(".skip"),
                _ => skipped.or((is_narrowed && !has_only(item)).then_some(".only is elsewhere")),
            };
            let options = options_of(item, &site);
            let mut settings = Cow::Borrowed(outer);
            if let Some(options) = options {
                settings.to_mut().apply_scope(options, self.planner, &site);
            }
            if item.kind == ItemKind::Group && item.mode != Mode::Todo {
                self.groups.push(item.name.clone());
                self.items(item.items.as_deref().unwrap_or_default(), &settings, skipped);
                self.groups.pop();
            } else {
                self.eval(item, options, &settings, skipped, &site);
            }
        }
    }

    fn id(&self, name: &str) -> String {
        let groups = self.groups.iter().map(String::as_str);
        [self.file].into_iter().chain(groups).chain([name]).collect::<Vec<_>>().join(SEPARATOR)
    }

    fn eval(
        &mut self,
        item: &Item,
        options: Option<&Map<String, Value>>,
        settings: &Settings,
        skipped: Option<&str>,
        site: &Site,
    ) {
        let js = self.planner.js;
        let cases = options.map_or(Some(Cases::default()), |map| Cases::read(map, js, site));
        let layout = self.planner.lay_out(settings, site);
        if skipped.is_none() && (layout.is_none() || cases.is_none()) {
            // It will get no cells, and every mistake is to be reported at once.
            settings.every_environment().for_each(|defined| defined.require(self.planner.refusals));
        }
        let Some(cases) = cases else { return };
        let count = cases.keyed.len();
        if count > 0 && matches!(settings.runs, Runs::BestOf(_)) {
            site.at("runs").reject("bestOf stops early, which would bias `cases`. Use a number.");
        }
        let has_family_rate =
            options.is_some_and(has_family_rate) && !matches!(settings.runs, Runs::BestOf(_));
        for index in 0..count.max(1) {
            let case = cases.keyed.get(index);
            let name = case.map_or(item.name.clone(), |(key, _)| format!("{} [{key}]", item.name));
            let family = match &item.family {
                Some(each) => Some((&each.name, each.index, each.count)),
                None => Some((&item.name, index, count)),
            };
            let family = family.filter(|(_, _, cases)| *cases > 1).map(|(name, case, cases)| {
                Family { id: self.id(name), name: name.clone(), case, cases }
            });
            let mut eval = PlannedEval {
                id: self.id(&name),
                file: self.file.to_owned(),
                line: item.line,
                group: self.groups.clone(),
                name,
                tags: settings.tags.iter().cloned().collect(),
                body: item.body,
                case: case.map(|_| index),
                skipped: skipped.map(Into::into),
                todo: item.mode == Mode::Todo,
                family,
                sources: self.sources.clone(),
                calls_judge: self.calls_judge,
                ..PlannedEval::default()
            };
            self.check_unique(&eval, site);
            let Some(mut layout) = layout.clone() else { continue };
            if layout.arms.is_empty() {
                let profile = self.planner.config.profile_name();
                eval.skipped.get_or_insert_with(|| format!("no harness left (profile {profile})"));
                layout.notes.clear();
            }
            if !self.selector.select(&eval, &mut layout.arms) {
                continue;
            }
            if eval.skipped.is_none() {
                layout.arms.retain(|arm| cases.admits(case.map(|(_, case)| case), arm, js, site));
                eval.skipped = layout.arms.is_empty().then(|| "`where` left no cell".into());
            }
            match &eval.skipped {
                Some(why) => eval.notes.push(format!("skipped: {why}")),
                None => self.fill(&mut eval, layout, settings, site),
            }
            if eval.family.is_some() && has_family_rate {
                for cell in &mut eval.cells {
                    if let Gate::PassRate(rate) = cell.gate {
                        Arc::make_mut(cell).gate = Gate::FamilyPassRate(rate);
                    }
                }
            }
            self.evals.push(eval);
        }
    }

    fn check_unique(&mut self, eval: &PlannedEval, site: &Site) {
        let fix = match self.lines.insert(eval.id.clone(), eval.line) {
            None => return,
            Some(Some(line)) if Some(line) != eval.line => format!(" on line {line}. Rename one."),
            Some(_) => ". Rename one. In evaluate.each, put $key, %s or %# in the name.".into(),
        };
        site.reject(format_args!("an eval of this name is already declared{fix}"));
    }

    fn fill(&self, eval: &mut PlannedEval, layout: Layout, settings: &Settings, site: &Site) {
        let planner = self.planner;
        let cells = layout.arms.iter().map(|arm| planner.cell(arm, &layout, settings, site));
        eval.cells = cells.map(Arc::new).collect();
        min_lift::check(eval, settings.runs.most().max(layout.runs.most()), site);
        eval.environments = settings.every_environment().map(|it| it.environment.clone()).collect();

        let paired = settings.compare.iter().flat_map(|compare| &compare.questions);
        let paired = paired.filter_map(|asked| asked.planned(settings, planner, site));
        let has_variant = layout.arms.iter().any(|arm| arm.role == Role::Variant);
        eval.questions = paired.filter(|_| has_variant).collect();
        let own = settings.questions.iter();
        eval.questions.extend(own.filter_map(|asked| asked.planned(settings, planner, site)));

        eval.notes = notes::about_cells(&eval.cells);
        eval.notes.extend(layout.notes);
        eval.compare = layout.compare;
    }
}

/// An item's options, if it has any. Their unknown keys are refused.
fn options_of<'a>(item: &'a Item, site: &Site) -> Option<&'a Map<String, Value>> {
    if item.options.is_null() {
        return None;
    }
    let options = site.object(&item.options, "an object of options")?;
    let for_cases = keys::<CaseOptions>();
    for key in options.keys().map(String::as_str) {
        if keys::<ConfigOptions>().contains(&key) {
            site.at(key).reject("it is set for the whole suite. Move it to the config.");
        } else if item.kind == ItemKind::Group && for_cases.contains(&key) {
            site.at(key).reject("a group cannot have it. Move it to an eval.");
        } else {
            site.only_key(key, &[keys::<SharedOptions>(), keys::<ScopedOptions>(), for_cases]);
        }
    }
    Some(options).filter(|options| !options.is_empty())
}
