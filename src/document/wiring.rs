//! Turns the names in `upstream` and `expand`, which may be short or stand for groups, into edges between tasks.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    iter::successors,
    ops::Range,
    rc::Rc,
};

use super::{
    checks::report_unknown_upstream,
    dag::{Reader, Scope},
    problem::{Code, Place},
};
use crate::model::{
    ids::Name,
    mapping::{Expansion, MapInput},
    task::TaskSpec,
};

/// A task or a group, by its position in the spec.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Task(usize),
    Group(usize),
}

/// What was written about the edges, in the order of the spec's own lists.
#[derive(Default)]
pub(super) struct Wiring {
    tasks: Vec<Declared>,
    groups: Vec<Group>,
}

struct Declared {
    parent: Option<usize>,
    upstream: Vec<String>,
    labels: BTreeMap<String, String>,
}

struct Group {
    declared: Declared,
    prefix: String,
    /// Tasks are listed group by group, so those of one, however deep, lie together.
    members: Range<usize>,
}

struct Edge {
    from: Node,
    to: Node,
    label: Option<String>,
    /// How many groups hold both ends.
    depth: usize,
}

impl Wiring {
    pub fn add_task(&mut self, scope: &Scope, upstream: Vec<String>, labels: BTreeMap<String, String>) {
        self.tasks.push(Declared { parent: scope.group.as_ref().map(|&(position, _)| position), upstream, labels });
    }

    pub fn open_group(&mut self, outer: &Scope, prefix: &str, upstream: Vec<String>) {
        let parent = outer.group.as_ref().map(|&(position, _)| position);
        let declared = Declared { parent, upstream, labels: BTreeMap::new() };
        self.groups.push(Group { declared, prefix: prefix.to_owned(), members: self.tasks.len()..self.tasks.len() });
    }

    pub fn close_group(&mut self, position: usize) {
        self.groups[position].members.end = self.tasks.len();
    }

    fn declared(&self, node: Node) -> &Declared {
        match node {
            Node::Task(task) => &self.tasks[task],
            Node::Group(group) => &self.groups[group].declared,
        }
    }

    /// The groups around a node, innermost first.
    fn around(&self, node: Node) -> impl Iterator<Item = usize> {
        successors(self.declared(node).parent, |&group| self.groups[group].declared.parent)
    }

    fn holds(&self, outer: Node, inner: Node) -> bool {
        outer == inner || self.around(inner).any(|group| Node::Group(group) == outer)
    }

    /// A name is looked for in the node's own group first, then further out. It means the node itself only as a last
    /// resort.
    fn resolve(&self, name: &str, from: Node, ids: &HashMap<Name, Node>) -> Option<Node> {
        let prefixes = self.around(from).map(|group| self.groups[group].prefix.as_str()).chain([""]);
        let found = prefixes.filter_map(|prefix| ids.get(format!("{prefix}{name}").as_str()).copied());
        found.min_by_key(|&node| self.holds(node, from))
    }

    fn edge(&self, from: Node, to: Node, label: Option<String>) -> Edge {
        let depth = self.around(from).filter(|&group| self.holds(Node::Group(group), to) && Node::Group(group) != to);
        Edge { from, to, label, depth: depth.count() }
    }
}

impl Reader<'_> {
    pub(super) fn connect(&mut self) {
        let wiring = std::mem::take(&mut self.wiring);
        let tasks = self.spec.tasks.iter().enumerate().map(|(at, task)| (task.task_id.clone(), Node::Task(at)));
        let groups = self.spec.groups.iter().enumerate().map(|(at, group)| (group.group_id.clone(), Node::Group(at)));
        let nodes: Vec<(Name, Node)> = tasks.chain(groups).collect();
        let ids = nodes.iter().cloned().collect();
        let mut edges = Vec::new();
        for &(_, node) in &nodes {
            self.resolve_upstream(node, &wiring, &ids, &mut edges);
            self.resolve_sources(node, &wiring, &ids, &mut edges);
        }
        // The first and last tasks of a group are known once the edges inside it are in place.
        edges.sort_by_key(|edge| Reverse(edge.depth));
        self.join(&wiring, edges);
    }

    fn place(&self, node: Node) -> &Place {
        match node {
            Node::Task(task) => &self.places.tasks[task],
            Node::Group(group) => &self.places.groups[group],
        }
    }

    fn resolve_upstream(&mut self, node: Node, wiring: &Wiring, ids: &HashMap<Name, Node>, edges: &mut Vec<Edge>) {
        let Declared { upstream, labels, .. } = wiring.declared(node);
        for (index, name) in upstream.iter().enumerate() {
            match wiring.resolve(name, node, ids) {
                Some(from) if !wiring.holds(from, node) && !wiring.holds(node, from) => {
                    edges.push(wiring.edge(from, node, labels.get(name).cloned()));
                }
                found => {
                    let place = self.place(node).at("upstream").at(index);
                    if found.is_some() {
                        self.report.add(&place, Code::Cycle, format!("by waiting for `{name}` it waits for itself"));
                    } else {
                        report_unknown_upstream(name, others(ids, node), &place, self.report);
                    }
                }
            }
        }
        for name in labels.keys().filter(|name| !upstream.contains(name)) {
            let place = self.place(node).at("upstream_labels").at(name);
            self.report.add(&place, Code::InvalidArgument, format!("`{name}` has a label, but is not in `upstream`"));
        }
    }

    fn resolve_sources(&mut self, node: Node, wiring: &Wiring, ids: &HashMap<Name, Node>, edges: &mut Vec<Edge>) {
        let Some(mut expansion) = self.expansion(node).cloned() else { return };
        let (key, inputs) = match &mut expansion {
            Expansion::Product(inputs) => ("expand", inputs.values_mut().collect()),
            Expansion::Rows(rows) => ("expand_kwargs", vec![rows]),
        };
        let place = self.place(node).at(key);
        for input in inputs {
            let MapInput::Output(name) = input else { continue };
            match wiring.resolve(name, node, ids) {
                Some(from @ Node::Task(task)) if !wiring.holds(node, from) => {
                    *name = self.spec.tasks[task].task_id.clone();
                    edges.push(wiring.edge(from, node, None));
                }
                Some(_) => {
                    let message = format!("`output` must name a task that can end before it, which `{name}` is not");
                    self.report.add(&place, Code::InvalidExpansion, message);
                }
                None => report_unknown_upstream(name, others(ids, node), &place, self.report),
            }
        }
        if let Some(written) = self.expansion(node) {
            *written = expansion;
        }
    }

    fn expansion(&mut self, node: Node) -> Option<&mut Expansion> {
        match node {
            Node::Task(task) => self.spec.tasks[task].expand.as_deref_mut(),
            Node::Group(group) => self.spec.groups[group].expand.as_mut(),
        }
    }

    fn join(&mut self, wiring: &Wiring, edges: Vec<Edge>) {
        let (mut firsts, mut lasts) = (Ends::new(wiring), Ends::new(wiring));
        let mut joined = HashSet::new();
        for Edge { from, to, label, depth } in edges {
            let is_work = |task: &TaskSpec| !task.role.is_teardown();
            let parents = lasts.of(from, |task| is_work(&self.spec.tasks[task]));
            let children = firsts.of(to, |_| true);
            // An edge takes about this much to store.
            if !self.spend(parents.len() * children.len() * (size_of::<Name>() + label.as_ref().map_or(0, String::len)))
            {
                return;
            }
            for (&parent, &child) in children.iter().flat_map(|child| parents.iter().map(move |parent| (parent, child)))
            {
                let id = self.spec.tasks[parent].task_id.clone();
                let task = &mut self.spec.tasks[child];
                firsts.cover(child, depth);
                if is_work(task) {
                    lasts.cover(parent, depth);
                }
                task.labels.extend(label.clone().map(|label| (id.clone(), label)));
                if joined.insert((parent, child)) {
                    task.upstream.push(id);
                }
            }
        }
    }
}

fn others(ids: &HashMap<Name, Node>, node: Node) -> impl Iterator<Item = &str> {
    ids.iter().filter(move |&(_, &other)| other != node).map(|(id, _)| &**id)
}

/// The tasks at one end of each group: those with no edge to that side inside the group.
struct Ends<'a> {
    wiring: &'a Wiring,
    /// For each task, the depth of its deepest edge to that side.
    covered: Vec<usize>,
    known: HashMap<usize, Rc<[usize]>>,
}

impl<'a> Ends<'a> {
    fn new(wiring: &'a Wiring) -> Self {
        Self { wiring, covered: vec![0; wiring.tasks.len()], known: HashMap::new() }
    }

    fn cover(&mut self, task: usize, depth: usize) {
        self.covered[task] = self.covered[task].max(depth);
    }

    /// Tasks that are not `preferred` are passed over, unless the group has no others.
    fn of(&mut self, node: Node, preferred: impl Fn(usize) -> bool) -> Rc<[usize]> {
        let group = match node {
            Node::Task(task) => return Rc::new([task]),
            Node::Group(group) => group,
        };
        let find = || {
            let depth = self.wiring.around(node).count();
            let ends = self.wiring.groups[group].members.clone().filter(|&task| self.covered[task] <= depth);
            let (wanted, others): (Vec<usize>, Vec<usize>) = ends.partition(|&task| preferred(task));
            Rc::from(if wanted.is_empty() { others } else { wanted })
        };
        self.known.entry(group).or_insert_with(find).clone()
    }
}
