//! Restates what the Rust source shows to C as a C file, which compiles only if the headers agree.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use syn::{Attribute, Expr, FnArg, Item, Lit, Meta, ReturnType, Signature, Type};

#[derive(Default)]
pub struct Declarations {
    pub c_source: String,
    pub functions: Vec<String>,
    pub constants: Vec<String>,
    /// The C names of the structures and unions.
    pub records: Vec<String>,
}

impl Declarations {
    pub fn add_tree(&mut self, directory: &Path) {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                self.add_tree(&path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.add_source(&fs::read_to_string(path).unwrap());
            }
        }
    }

    pub fn add_source(&mut self, source: &str) {
        for item in syn::parse_file(source).unwrap().items {
            match item {
                Item::Fn(item) if has_attribute(&item.attrs, "unsafe", "no_mangle") => {
                    self.add_function(&item.sig)
                }
                Item::Struct(item) if is_c_record(&item.ident, &item.attrs) => {
                    self.add_record("struct", &item.ident, item.fields.iter());
                }
                Item::Union(item) if is_c_record(&item.ident, &item.attrs) => {
                    self.add_record("union", &item.ident, item.fields.named.iter());
                }
                Item::Type(item) if item.ident.to_string().starts_with("mxl") => {
                    self.assert(format!(
                        "sizeof({}) == sizeof({})",
                        item.ident,
                        c_type(&item.ty)
                    ));
                }
                Item::Const(item) if item.ident.to_string().starts_with("MXL_") => {
                    self.assert(format!("{} == {}", item.ident, c_value(&item.expr)));
                    self.constants.push(item.ident.to_string());
                }
                _ => {}
            }
        }
    }

    fn assert(&mut self, condition: String) {
        writeln!(
            self.c_source,
            "_Static_assert({condition}, \"{condition}\");"
        )
        .unwrap();
    }

    fn add_function(&mut self, signature: &Signature) {
        let name = &signature.ident;
        let mut parameters: Vec<_> = (signature.inputs.iter())
            .map(|input| match input {
                FnArg::Typed(input) => c_type(&input.ty),
                FnArg::Receiver(_) => panic!("{name} takes self"),
            })
            .collect();
        if parameters.is_empty() {
            parameters.push("void".into());
        }
        let result = match &signature.output {
            ReturnType::Default => "void".into(),
            ReturnType::Type(_, result) => c_type(result),
        };
        self.assert(format!(
            "__builtin_types_compatible_p(__typeof__({name}), {result}({}))",
            parameters.join(", ")
        ));
        self.functions.push(name.to_string());
    }

    /// A member whose Rust name starts with `_` stands for an anonymous union. It and `u`, whose
    /// type has no name in C, are compared by the room that they take.
    fn add_record<'a>(
        &mut self,
        keyword: &str,
        name: &syn::Ident,
        fields: impl Iterator<Item = &'a syn::Field>,
    ) {
        let fields: Vec<_> = fields
            .map(|field| (field.ident.as_ref().unwrap().to_string(), c_type(&field.ty)))
            .collect();
        let members: String = fields
            .iter()
            .map(|(field, ty)| format!(" {ty} {field};"))
            .collect();
        let twin = format!("{keyword} rust_{name}");
        writeln!(self.c_source, "{twin} {{{members} }};").unwrap();
        self.assert(format!(
            "sizeof({name}) == sizeof({twin}) && _Alignof({name}) == _Alignof({twin})"
        ));
        for (field, ty) in fields.iter().filter(|(field, _)| !field.starts_with('_')) {
            self.assert(format!(
                "offsetof({name}, {field}) == offsetof({twin}, {field})"
            ));
            let member = format!("(({name}*)0)->{field}");
            self.assert(match field.as_str() {
                "u" => format!("sizeof({member}) == sizeof({ty})"),
                _ => format!("__builtin_types_compatible_p(__typeof__({member}), {ty})"),
            });
        }
        self.records.push(name.to_string());
    }
}

fn has_attribute(attributes: &[Attribute], name: &str, argument: &str) -> bool {
    attributes.iter().any(|attribute| {
        matches!(&attribute.meta, Meta::List(list) if list.path.is_ident(name) && list.tokens.to_string() == argument)
    })
}

fn is_c_record(name: &syn::Ident, attributes: &[Attribute]) -> bool {
    name.to_string().starts_with("mxl") && has_attribute(attributes, "repr", "C")
}

fn c_type(ty: &Type) -> String {
    match ty {
        Type::Ptr(pointer) => {
            let constant = matches!(pointer.mutability, syn::PointerMutability::Const(_));
            format!(
                "{}{}*",
                c_type(&pointer.elem),
                if constant { " const" } else { "" }
            )
        }
        Type::Array(array) => format!(
            "__typeof__({}[{}])",
            c_type(&array.elem),
            c_value(&array.len)
        ),
        Type::Path(path) => match path
            .path
            .segments
            .last()
            .unwrap()
            .ident
            .to_string()
            .as_str()
        {
            "c_void" => "void".into(),
            "c_char" => "char".into(),
            "c_int" => "int".into(),
            "c_uint" => "unsigned".into(),
            "usize" => "size_t".into(),
            "f32" => "float".into(),
            "f64" => "double".into(),
            "Handle" => "void*".into(),
            name @ ("u8" | "u16" | "u32" | "u64") => format!("uint{}_t", &name[1..]),
            name @ ("i8" | "i16" | "i32" | "i64") => format!("int{}_t", &name[1..]),
            name => name.into(),
        },
        _ => panic!("a type that C sees must be a name, a pointer or an array"),
    }
}

fn c_value(value: &Expr) -> String {
    match value {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Int(number),
            ..
        }) => format!("{}ull", number.base10_digits()),
        Expr::Unary(syn::ExprUnary {
            op: syn::UnOp::Neg(_),
            expr,
            ..
        }) => format!("-{}", c_value(expr)),
        Expr::Path(path) => {
            let names: Vec<_> = path
                .path
                .segments
                .iter()
                .map(|segment| segment.ident.to_string())
                .collect();
            match names.as_slice() {
                [ty, max] if max == "MAX" && ty.starts_with('u') => format!("UINT{}_MAX", &ty[1..]),
                _ => names.join("::"),
            }
        }
        _ => panic!("a constant that C sees must be an integer literal or an unsigned maximum"),
    }
}
