package entry

// ParseTypes returns the type of each slot in raw, newest first, for a reader that has
// no type. Parsing raw with one of them returns that slot.
func ParseTypes(raw string) (types []Type) {
	var e Entry
	e.Parse(raw, Type{})
	if e.Kind != Values {
		return nil
	}
	r := reader{rest: raw[RevisionEnd:]}
	if LockReason(r.readByte()) != Unlocked {
		r.readByte()
		r.readDeadline()
	}
	for r.rest != "" {
		fingerprint, _, _ := r.readPart()
		types = append(types, Type{fingerprint, r.readMetadata().identity})
	}
	return types
}
