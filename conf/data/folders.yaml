# Any two folders or patterns: `jaxfuse run --sources A B`, or data.a=A data.b=B.
name: folders
root: .
a: ""
b: ""
sensors: [A, B]
